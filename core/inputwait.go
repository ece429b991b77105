package core

// This file owns the channels that wait for an input budget's victims to let go.
// A victim keeps its memory until it has closed, and a busy loop could read many
// times the budget in that while.

import "sync"

// inputSlack is the fraction of the budget by which it may be passed meanwhile.
const inputSlack = 8

// inputWaiters may be used by any goroutine.
type inputWaiters struct {
	mu      sync.Mutex
	resumes []func()
}

// awaitsVictims reports whether the budget is well passed, and will not stay so.
func awaitsVictims(b *budget) bool {
	return b.used.Load()-b.limit > b.limit/inputSlack && b.freeing.Load() > 0
}

// holdBack pauses a channel that has taken more, if there is no room for that yet.
func (w *inputWaiters) holdBack(b *budget, ch *Channel) {
	if awaitsVictims(b) {
		resume := ch.Pause()
		w.mu.Lock()
		w.resumes = append(w.resumes, resume)
		w.mu.Unlock()
		w.release(b) // The last victim may have gone in between.
	}
}

// release is called whenever a victim has let go.
func (w *inputWaiters) release(b *budget) {
	if awaitsVictims(b) {
		return
	}
	w.mu.Lock()
	resumes := w.resumes
	w.resumes = nil
	w.mu.Unlock()
	for _, resume := range resumes {
		resume()
	}
}
