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
	set.remove(o.id.Swap(id))
	set.add(id)
}

// Clear leaves no owner, and takes the last one out of set.
func (o *Owner) Clear(set *Set) { set.remove(o.id.Swap(0)) }

// A Set is a set of goroutines. Its zero value is empty.
//
// HasCaller runs on every hand-off between a loop and a goroutine, so it usually takes no
// lock. A member is kept in the slot that its id selects, and goes to the locked map only
// if that slot is taken.
type Set struct {
	slots   [128]atomic.Int64
	crowded atomic.Bool // whether others has a member

	mu     sync.RWMutex
	others map[int64]int
}

// Join adds the calling goroutine, until it calls Leave.
func (s *Set) Join() { s.add(goid.Get()) }

// Leave undoes one Join.
func (s *Set) Leave() { s.remove(goid.Get()) }

// HasCaller reports whether the calling goroutine is a member.
func (s *Set) HasCaller() bool {
	id := goid.Get()
	if s.slot(id).Load() == id {
		return true
	}
	if !s.crowded.Load() {
		return false
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.others[id] > 0
}

func (s *Set) slot(id int64) *atomic.Int64 { return &s.slots[uint64(id)%uint64(len(s.slots))] }

func (s *Set) add(id int64) {
	if !s.slot(id).CompareAndSwap(0, id) {
		s.changeOthers(id, 1)
	}
}

func (s *Set) remove(id int64) {
	if id != 0 && !s.slot(id).CompareAndSwap(id, 0) {
		s.changeOthers(id, -1)
	}
}

func (s *Set) changeOthers(id int64, by int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.others == nil {
		s.others = map[int64]int{}
	}
	s.others[id] += by
	if s.others[id] <= 0 {
		delete(s.others, id)
	}
	s.crowded.Store(len(s.others) > 0)
}
