// This file owns the bound on how many TLS handshakes run at once.

package handler

import (
	"sync"

	"github.com/gyre/gyre/internal/linkedlist"
)

// slots bounds how many handshakes run at once, with no goroutine for those
// that wait.
type slots struct {
	mu      sync.Mutex
	free    int
	waiting [2]linkedlist.List[*turn] // the turns of handshakes under way, and then those of new ones
}

// turn is a request for a slot. start must not block.
type turn struct {
	start func()
	queue *linkedlist.List[*turn] // nil unless it waits
	place linkedlist.Node[*turn]
}

// request starts t now or later. Handshakes under way go first, so that a burst
// of new ones cannot leave them all half done.
func (s *slots) request(t *turn, underWay bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.free > 0 {
		s.free--
		t.start()
		return
	}
	t.queue, t.place.Value = &s.waiting[1], t
	if underWay {
		t.queue = &s.waiting[0]
	}
	t.queue.PushBack(&t.place)
}

// withdraw drops t if it is waiting. Once it returns, t will not be started.
func (s *slots) withdraw(t *turn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t.leave()
}

func (s *slots) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range s.waiting {
		if first := s.waiting[i].First(); first != nil {
			t := first.Value
			t.leave()
			t.start()
			return
		}
	}
	s.free++
}

func (t *turn) leave() {
	if t.queue != nil {
		t.queue.Remove(&t.place)
		t.queue = nil
	}
}
