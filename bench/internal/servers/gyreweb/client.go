//go:build servers

package main

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/gyre/gyre/bench/internal/hello"
	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http2"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport"
)

// A fetcher keeps its client, and so its connection, from one turn to the next.
type fetcher struct {
	loop   core.EventLoop
	client *http1.Client
}

func (c *fetcher) fetch(f hello.Fetches) (int64, error) {
	if c.client == nil {
		group, err := core.NewGroup(transport.Default(), core.WithLoops(1))
		if err != nil {
			return 0, err
		}
		if c.client, err = http2.NewClient(group); err != nil {
			return 0, err
		}
		c.loop = group.Next()
	}
	url := "h2c://" + f.Addr + "/"
	if !f.Blocking {
		return c.fetchOnLoop(url, f)
	}
	return f.Repeat(func() error {
		response, err := c.client.Do(context.Background(), &http1.ClientRequest{URL: url})
		if err != nil {
			return err
		}
		body, err := io.ReadAll(response.Body)
		return errors.Join(err, response.Body.Close(), hello.Fetched(response.Status, body))
	})
}

// fetchOnLoop starts each request from the end of an earlier one.
func (c *fetcher) fetchOnLoop(url string, f hello.Fetches) (fetched int64, err error) {
	end, ended := time.Now().Add(f.Length), make(chan error, f.InFlight)
	var next func()
	answered := func(response *http1.Response, err error) {
		if err != nil {
			ended <- err
			return
		}
		response.Body.Gather(len(hello.Body), func(body []byte, err error) {
			fetched++
			if err := errors.Join(err, hello.Fetched(response.Status, body)); err != nil || time.Now().After(end) {
				ended <- err
				return
			}
			next()
		})
	}
	next = func() {
		c.client.DoAsync(context.Background(), c.loop, &http1.ClientRequest{URL: url}).OnComplete(answered)
	}
	for range f.InFlight {
		core.Post(c.loop, next)
	}
	for range f.InFlight {
		err = errors.Join(err, <-ended)
	}
	return fetched, err
}
