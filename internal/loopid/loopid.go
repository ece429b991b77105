// Package loopid tells which goroutine is running, so that a call can know
// whether it is on its event loop.
package loopid

import (
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/petermattis/goid"
)

// Verify checks, once, that the fast way of reading a goroutine's id agrees with
// the runtime. That way depends on the runtime's layout, which a new Go can change.
var Verify = sync.OnceValue(func() error { return verify(goid.Get()) })

func verify(fast int64) error {
	var header [64]byte
	var actual int64
	if _, err := fmt.Sscanf(string(header[:runtime.Stack(header[:], false)]), "goroutine %d", &actual); err != nil {
		return fmt.Errorf("gyre: reading a goroutine's id from its stack trace: %w", err)
	}
	if fast != actual {
		return fmt.Errorf("gyre: goid takes goroutine %d for %d under %s: update github.com/petermattis/goid", actual, fast, runtime.Version())
	}
	return nil
}

// An Owner is the goroutine that runs a loop, or none.
type Owner struct{ id atomic.Int64 }

// IsCaller reports whether the calling goroutine is the owner.
func (o *Owner) IsCaller() bool { return goid.Get() == o.id.Load() }

// ID returns the owner's id as stack traces print it, or zero.
func (o *Owner) ID() int64 { return o.id.Load() }

// Claim makes the calling goroutine the owner, and a member of set.
func (o *Owner) Claim(set *Set) {
	id := goid.Get()
	set.change(o.id.Swap(id), -1)
	set.change(id, 1)
}

// Clear leaves no owner, and takes the last one out of set.
func (o *Owner) Clear(set *Set) { set.change(o.id.Swap(0), -1) }

// A Set counts goroutines in and out. Its zero value is empty.
type Set struct {
	mu     sync.RWMutex
	counts map[int64]int
}

// Join adds the calling goroutine until leave is called.
func (s *Set) Join() (leave func()) {
	id := goid.Get()
	s.change(id, 1)
	return func() { s.change(id, -1) }
}

// HasCaller reports whether the calling goroutine is a member.
func (s *Set) HasCaller() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.counts[goid.Get()] > 0
}

func (s *Set) change(id int64, by int) {
	if id == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.counts == nil {
		s.counts = map[int64]int{}
	}
	if s.counts[id] += by; s.counts[id] <= 0 {
		delete(s.counts, id)
	}
}
