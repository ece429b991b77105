package hello

// This file is the work of the benchmarks' HTTP/2 clients.

import (
	"bytes"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gyre/gyre/internal/tools/measure/child"
)

// Fetch has a process ask for GET / again and again, and returns how many answers it got.
const Fetch child.Op[Fetches, int64] = "fetch"

// Fetches says what an HTTP/2 client is to ask for.
type Fetches struct {
	Addr     string // of a server that speaks cleartext HTTP/2
	InFlight int
	Length   time.Duration
	// Blocking asks for a goroutine for each request in flight, where a client has another way.
	Blocking bool
}

// Fetched returns an error unless an answer is the one to GET /.
func Fetched(status int, body []byte) error {
	if status != 200 || !bytes.Equal(body, Body) {
		return fmt.Errorf("a wrong answer: %d, %.40q", status, body)
	}
	return nil
}

// Repeat calls fetch on a goroutine for each request in flight until the time is up, and counts the calls.
func (f Fetches) Repeat(fetch func() error) (int64, error) {
	var fetched atomic.Int64
	var callers errgroup.Group
	end := time.Now().Add(f.Length)
	for range f.InFlight {
		callers.Go(func() error {
			for more := true; more; more = time.Now().Before(end) {
				if err := fetch(); err != nil {
					return err
				}
				fetched.Add(1)
			}
			return nil
		})
	}
	err := callers.Wait()
	return fetched.Load(), err
}
