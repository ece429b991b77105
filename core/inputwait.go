package core

// This file owns the channels that are paused until the input budget's evictions have
// finished. An evicted channel keeps its memory until it has closed, and in that time a
// busy loop could read many times the budget.

import "sync"

// Channels are paused when the budget is passed by more than one part in inputSlack.
const inputSlack = 8

// inputWaiters may be used by any goroutine.
type inputWaiters struct {
	mu      sync.Mutex
	resumes []func()
}

// awaitsVictims reports whether the budget is passed by more than its slack, while
// evictions are under way that will free memory.
func awaitsVictims(b *budget) bool {
	return b.used.Load()-b.limit > b.limit/inputSlack && b.freeing.Load() > 0
}

// holdBack is called for a channel that has just taken more input. It pauses the channel if
// there is no room for that yet.
func (w *inputWaiters) holdBack(b *budget, ch *Channel) {
	if awaitsVictims(b) {
		resume := ch.Pause()
		w.mu.Lock()
		w.resumes = append(w.resumes, resume)
		w.mu.Unlock()
		w.release(b) // The last eviction may have finished since the check above.
	}
}

// release resumes the paused channels, unless they must wait longer. It is called whenever
// an eviction has finished.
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
