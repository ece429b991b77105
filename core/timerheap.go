package core

import (
	"slices"
	"time"
)

const (
	notInHeap = -1
	// heapArity of four halves the depth, and keeps a node's children together.
	heapArity = 4
)

// timerHeap orders timers by deadline, and ties by arrival.
//
// Most timers are cancelled, so removing one only blanks its entry. The first
// entry is never blank, and blanks are swept before they outnumber the rest.
type timerHeap struct {
	entries []timerEntry
	blanks  int
	arrived uint64
}

// timerEntry repeats the timer's key, so that sifting never follows the pointer.
type timerEntry struct {
	when  time.Duration
	order uint64
	timer *Timer
}

func (e *timerEntry) before(other *timerEntry) bool {
	return e.when < other.when || e.when == other.when && e.order < other.order
}

func (h *timerHeap) nextOrder() uint64 {
	h.arrived++
	return h.arrived
}

func (h *timerHeap) earliest() (time.Duration, bool) {
	if len(h.entries) == 0 {
		return 0, false
	}
	return h.entries[0].when, true
}

func (h *timerHeap) isDue(now time.Duration) bool {
	return len(h.entries) > 0 && h.entries[0].when <= now
}

func (h *timerHeap) push(t *Timer) {
	entry, hole := timerEntry{t.when, t.order, t}, len(h.entries)
	if hole == cap(h.entries) {
		h.entries = slices.Grow(h.entries, hole) // append would grow a large heap by only a quarter
	}
	h.entries = append(h.entries, timerEntry{})
	for hole > 0 {
		parent := (hole - 1) / heapArity
		if !entry.before(&h.entries[parent]) {
			break
		}
		h.place(hole, h.entries[parent])
		hole = parent
	}
	h.place(hole, entry)
}

func (h *timerHeap) pop() *Timer {
	t := h.entries[0].timer
	h.remove(t)
	return t
}

func (h *timerHeap) remove(t *Timer) {
	h.entries[t.index].timer, t.index = nil, notInHeap
	if h.blanks++; 2*h.blanks > len(h.entries) {
		h.sweep()
	}
	for len(h.entries) > 0 && h.entries[0].timer == nil {
		last := len(h.entries) - 1
		moved := h.entries[last]
		h.entries[last] = timerEntry{}
		h.entries = h.entries[:last]
		if h.blanks--; last > 0 {
			h.siftDown(0, moved)
		}
	}
}

func (h *timerHeap) sweep() {
	h.entries = slices.DeleteFunc(h.entries, func(e timerEntry) bool { return e.timer == nil })
	h.blanks = 0
	if cap(h.entries) > maxIdleQueue && len(h.entries) < cap(h.entries)/16 {
		h.entries = append([]timerEntry(nil), h.entries...)
	}
	for at := len(h.entries) - 1; at >= 0; at-- {
		h.siftDown(at, h.entries[at])
	}
}

func (h *timerHeap) siftDown(hole int, entry timerEntry) {
	for first := hole*heapArity + 1; first < len(h.entries); first = hole*heapArity + 1 {
		least := first
		for child := first + 1; child < min(first+heapArity, len(h.entries)); child++ {
			if h.entries[child].before(&h.entries[least]) {
				least = child
			}
		}
		if !h.entries[least].before(&entry) {
			break
		}
		h.place(hole, h.entries[least])
		hole = least
	}
	h.place(hole, entry)
}

func (h *timerHeap) place(at int, entry timerEntry) {
	h.entries[at] = entry
	if entry.timer != nil {
		entry.timer.index = int32(at)
	}
}
