package core

import "time"

const (
	notInHeap = -1
	// heapArity of four halves the depth, and a node's children share a cache line.
	heapArity = 4
)

// timerHeap orders timers by deadline, and ties by arrival.
type timerHeap struct {
	entries []timerEntry
	arrived uint64
}

// timerEntry repeats the deadline so that sifting seldom follows the pointer.
type timerEntry struct {
	when  time.Duration
	timer *Timer
}

func (e timerEntry) before(other timerEntry) bool {
	return e.when < other.when || e.when == other.when && e.timer.order < other.timer.order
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
	h.entries = append(h.entries, timerEntry{})
	h.siftUp(len(h.entries)-1, timerEntry{t.when, t})
}

func (h *timerHeap) pop() *Timer {
	t := h.entries[0].timer
	h.remove(t)
	return t
}

func (h *timerHeap) remove(t *Timer) {
	hole, last := int(t.index), len(h.entries)-1
	moved := h.entries[last]
	h.entries[last] = timerEntry{}
	h.entries = h.entries[:last]
	t.index = notInHeap
	switch {
	case last == 0 && cap(h.entries) > maxIdleQueue:
		h.entries = nil
	case hole == last:
	case hole > 0 && moved.before(h.entries[(hole-1)/heapArity]):
		h.siftUp(hole, moved)
	default:
		h.siftDown(hole, moved)
	}
}

func (h *timerHeap) siftUp(hole int, entry timerEntry) {
	for hole > 0 {
		parent := (hole - 1) / heapArity
		if !entry.before(h.entries[parent]) {
			break
		}
		h.place(hole, h.entries[parent])
		hole = parent
	}
	h.place(hole, entry)
}

func (h *timerHeap) siftDown(hole int, entry timerEntry) {
	for first := hole*heapArity + 1; first < len(h.entries); first = hole*heapArity + 1 {
		least := first
		for child := first + 1; child < min(first+heapArity, len(h.entries)); child++ {
			if h.entries[child].before(h.entries[least]) {
				least = child
			}
		}
		if !h.entries[least].before(entry) {
			break
		}
		h.place(hole, h.entries[least])
		hole = least
	}
	h.place(hole, entry)
}

func (h *timerHeap) place(at int, entry timerEntry) {
	h.entries[at] = entry
	entry.timer.index = int32(at)
}
