// This file owns the goroutines that requests run on.

package nethttp

import "sync"

// workers give each request a goroutine, and keep none that has no request. A
// goroutine that finishes takes a request that has yet to start, if there is one. That
// spares a busy server most of the cost of making goroutines and growing their stacks.
//
// No request waits for another: while any is queued, a goroutine is on its way to it.
type workers struct {
	mu          sync.Mutex
	first, last *response
	coming      bool // a goroutine has been started, and has yet to look at the queue
}

func (ws *workers) start(w *response) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.first == nil {
		ws.first = w
	} else {
		ws.last.next = w
	}
	ws.last = w
	ws.summon()
}

// summon starts a goroutine for the queue, unless one is on its way. The caller must hold mu.
func (ws *workers) summon() {
	if ws.first != nil && !ws.coming {
		ws.coming = true
		go ws.work()
	}
}

func (ws *workers) work() {
	for w := ws.take(true); w != nil; w = ws.take(false) {
		w.serve()
	}
}

// take returns the next request, or nil. arriving is true for the first call of a goroutine.
func (ws *workers) take(arriving bool) *response {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w := ws.first
	if w != nil {
		if ws.first, w.next = w.next, nil; ws.first == nil {
			ws.last = nil
		}
	}
	ws.coming = ws.coming && !arriving
	ws.summon()
	return w
}
