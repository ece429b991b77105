// Package linkedlist is a doubly linked list whose nodes the caller supplies. Unlike
// container/list it never allocates, and a node can be used again. It does no locking.
package linkedlist

// A Node is a value's place in a list. Its zero value is in no list.
type Node[T any] struct {
	// Value is what the node stands for.
	Value T

	prev, next *Node[T]
}

// Next returns the node that follows n in its list, or nil.
func (n *Node[T]) Next() *Node[T] { return n.next }

// A List keeps nodes in the order in which they were added. Its zero value is empty.
type List[T any] struct {
	first, last *Node[T]
	length      int
}

// Len returns how many nodes the list holds.
func (l *List[T]) Len() int { return l.length }

// First returns the oldest node, or nil if the list is empty.
func (l *List[T]) First() *Node[T] { return l.first }

// PushBack adds a node that is in no list.
func (l *List[T]) PushBack(n *Node[T]) {
	if n.prev = l.last; l.last == nil {
		l.first = n
	} else {
		l.last.next = n
	}
	l.last = n
	l.length++
}

// Remove takes n out of the list, and reports whether it was there. The node must
// not be in another list.
func (l *List[T]) Remove(n *Node[T]) bool {
	switch {
	case n.prev != nil:
		n.prev.next = n.next
	case l.first == n:
		l.first = n.next
	default:
		return false
	}
	if n.next == nil {
		l.last = n.prev
	} else {
		n.next.prev = n.prev
	}
	n.prev, n.next = nil, nil
	l.length--
	return true
}
