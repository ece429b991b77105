// Package holdset is the set of things that a shutdown is waiting for.
package holdset

import "sync"

// A Set may be used by any goroutine. Its zero value is empty.
type Set[T comparable] struct {
	mu      sync.Mutex
	held    map[T]struct{}
	emptied chan struct{} // closed when held becomes empty
}

// Update puts member in the set or takes it out, as holds says. That is asked under the lock, so
// that of two updates that race, the later has the later answer.
func (s *Set[T]) Update(member T, holds func() bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if holds() {
		if s.held == nil {
			s.held = map[T]struct{}{}
		}
		s.held[member] = struct{}{}
		return
	}
	delete(s.held, member)
	if len(s.held) == 0 && s.emptied != nil {
		close(s.emptied)
		s.emptied = nil
	}
}

// AwaitEmpty returns once there has been a moment when the set was empty. One goroutine at a
// time may call it.
func (s *Set[T]) AwaitEmpty() {
	emptied := make(chan struct{})
	s.mu.Lock()
	if len(s.held) == 0 {
		close(emptied)
	} else {
		s.emptied = emptied
	}
	s.mu.Unlock()
	<-emptied
}
