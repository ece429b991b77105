// This file owns the goroutines that requests run on.

package nethttp

import (
	"sync"

	"github.com/gyre/gyre/core"
)

// workers give each request a goroutine, and keep none that has no request. A
// goroutine that finishes takes a request that has yet to start, if there is one. That
// spares a busy server most of the cost of making goroutines and growing their stacks.
//
// No request waits for another: while any is queued, a goroutine is on its way to it.
//
// A goroutine belongs to its requests' group, whose shutdown therefore waits for a handler
// even after the client has gone, as net/http's does.
type workers struct {
	mu     sync.Mutex
	queues map[*core.Group]*queue // of the groups that have a goroutine
}

type queue struct {
	group       *core.Group
	first, last *response
	goroutines  int
	coming      bool // a goroutine has been started, and has yet to look at the queue
}

func (ws *workers) start(w *response) {
	group := w.in.Channel().Loop().Group()
	ws.mu.Lock()
	defer ws.mu.Unlock()
	q := ws.queues[group]
	if q == nil {
		q = &queue{group: group}
		ws.queues[group] = q
	}
	if q.first == nil {
		q.first = w
	} else {
		q.last.next = w
	}
	q.last = w
	ws.summon(q)
}

// summon starts a goroutine for the queue, unless one is on its way. The caller must hold mu.
func (ws *workers) summon(q *queue) {
	if q.first == nil || q.coming {
		return
	}
	q.coming = true
	q.goroutines++
	work := func() { ws.work(q) }
	if q.group.Go(work) != nil {
		go work() // the group waits for nothing more, but the handler must still hear of its request
	}
}

func (ws *workers) work(q *queue) {
	defer ws.retire(q) // a handler may end the goroutine with runtime.Goexit
	var from peer
	for w := ws.take(q, true); w != nil; w = ws.take(q, false) {
		w.serve(&from)
	}
}

// take returns the next request, or nil. arriving is true for the first call of a goroutine.
func (ws *workers) take(q *queue, arriving bool) *response {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w := q.first
	if w != nil {
		q.first, w.next = w.next, nil
	}
	if q.first == nil {
		q.last = nil
	}
	q.coming = q.coming && !arriving
	ws.summon(q)
	return w
}

func (ws *workers) retire(q *queue) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	q.goroutines--
	if q.goroutines == 0 {
		delete(ws.queues, q.group)
	}
}
