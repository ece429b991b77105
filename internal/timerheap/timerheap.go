// Package timerheap orders a loop's timers by deadline. One goroutine uses a heap.
package timerheap

import (
	"slices"
	"time"
)

const (
	// An arity of four halves the depth, and keeps a node's children together.
	arity = 4
	// maxIdleCapacity is how much room a heap keeps after most timers have left.
	maxIdleCapacity = 4096
)

// A Node is a timer's place in a heap. Its zero value is in none.
type Node[T any] struct {
	// Value is the timer.
	Value T
	place int32  // the index of its entry, plus one
	order uint32 // when it was first pushed, which breaks ties
}

// Queued reports whether the node is in a heap.
func (n *Node[T]) Queued() bool { return n.place != 0 }

// A Heap yields nodes by deadline, and equal deadlines by first arrival.
//
// Most timers are cancelled, so removing one only blanks its entry. The first
// entry is never blank, and blanks are swept out before they outnumber the rest.
type Heap[T any] struct {
	entries []entry[T]
	blanks  int
	arrived uint32
}

// An entry repeats its node's key, so that sifting never follows the pointer.
type entry[T any] struct {
	when  time.Duration
	order uint32
	node  *Node[T]
}

// before reports whether e is due before other. The orders are subtracted and not compared,
// so that their counter may wrap around.
func (e *entry[T]) before(other *entry[T]) bool {
	return e.when < other.when || e.when == other.when && int32(e.order-other.order) < 0
}

// Earliest returns the first deadline, if the heap is not empty.
func (h *Heap[T]) Earliest() (time.Duration, bool) {
	if len(h.entries) == 0 {
		return 0, false
	}
	return h.entries[0].when, true
}

// Empty reports whether the heap holds no node.
func (h *Heap[T]) Empty() bool { return len(h.entries) == 0 }

// Due reports whether a deadline has come.
func (h *Heap[T]) Due(now time.Duration) bool {
	return len(h.entries) > 0 && h.entries[0].when <= now
}

// Push adds a node that is in no heap.
func (h *Heap[T]) Push(n *Node[T], when time.Duration) {
	for n.order == 0 {
		h.arrived++
		n.order = h.arrived
	}
	added, hole := entry[T]{when, n.order, n}, len(h.entries)
	if hole == cap(h.entries) {
		h.entries = slices.Grow(h.entries, hole) // append would grow a large heap by only a quarter
	}
	h.entries = append(h.entries, entry[T]{})
	for hole > 0 {
		parent := (hole - 1) / arity
		if !added.before(&h.entries[parent]) {
			break
		}
		h.place(hole, h.entries[parent])
		hole = parent
	}
	h.place(hole, added)
}

// Pop removes the first node of a heap that is not empty, and returns its value.
func (h *Heap[T]) Pop() T {
	n := h.entries[0].node
	h.Remove(n)
	return n.Value
}

// Remove takes a node out, if it is in the heap.
func (h *Heap[T]) Remove(n *Node[T]) {
	if !n.Queued() {
		return
	}
	h.entries[n.place-1].node, n.place = nil, 0
	h.blanks++
	if 2*h.blanks > len(h.entries) {
		h.sweep()
	}
	for len(h.entries) > 0 && h.entries[0].node == nil {
		last := len(h.entries) - 1
		moved := h.entries[last]
		h.entries[last] = entry[T]{}
		h.entries = h.entries[:last]
		h.blanks--
		if last > 0 {
			h.siftDown(0, moved)
		}
	}
}

// sweep removes the blank entries, and rebuilds the heap from the rest.
func (h *Heap[T]) sweep() {
	h.entries = slices.DeleteFunc(h.entries, func(e entry[T]) bool { return e.node == nil })
	h.blanks = 0
	if cap(h.entries) > maxIdleCapacity && len(h.entries) < cap(h.entries)/16 {
		h.entries = append([]entry[T](nil), h.entries...)
	}
	for at := len(h.entries) - 1; at >= 0; at-- {
		h.siftDown(at, h.entries[at])
	}
}

func (h *Heap[T]) siftDown(hole int, moved entry[T]) {
	for first := hole*arity + 1; first < len(h.entries); first = hole*arity + 1 {
		least := first
		for child := first + 1; child < min(first+arity, len(h.entries)); child++ {
			if h.entries[child].before(&h.entries[least]) {
				least = child
			}
		}
		if !h.entries[least].before(&moved) {
			break
		}
		h.place(hole, h.entries[least])
		hole = least
	}
	h.place(hole, moved)
}

func (h *Heap[T]) place(at int, e entry[T]) {
	h.entries[at] = e
	if e.node != nil {
		e.node.place = int32(at) + 1
	}
}
