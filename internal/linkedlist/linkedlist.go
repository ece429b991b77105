// Package linkedlist is a doubly linked list whose nodes the caller supplies. Unlike
// container/list it never allocates, and a node can be used again. It does no locking.
package linkedlist

// A Node is a value's place in a list. Its zero value is in no list.
type Node[T any] struct {
	// Value is what the node stands for.
	Value T

	prev, next *Node[T] // The first node's prev is the last node, which saves the list a word.
}

// Next returns the node that follows n in its list, or nil.
func (n *Node[T]) Next() *Node[T] { return n.next }

// A List keeps nodes in order. Its zero value is empty.
type List[T any] struct {
	first  *Node[T]
	length int
}

// Len returns how many nodes the list holds.
func (l *List[T]) Len() int { return l.length }

// First returns the first node, or nil if the list is empty.
func (l *List[T]) First() *Node[T] { return l.first }

// PushBack adds a node that is in no list.
func (l *List[T]) PushBack(n *Node[T]) { l.InsertBefore(n, nil) }

// InsertBefore adds a node that is in no list, ahead of next, or at the end if next is nil.
func (l *List[T]) InsertBefore(n, next *Node[T]) {
	l.length++
	if l.first == nil {
		l.first, n.prev = n, n
		return
	}
	follower := l.follower(next)
	n.prev, n.next, follower.prev = follower.prev, next, n
	if next == l.first {
		l.first = n
	} else {
		n.prev.next = n
	}
}

// Remove takes n out of the list, and reports whether it was there. The node must
// not be in another list.
func (l *List[T]) Remove(n *Node[T]) bool {
	if n.prev == nil {
		return false
	}
	l.follower(n.next).prev = n.prev
	if n == l.first {
		l.first = n.next
	} else {
		n.prev.next = n.next
	}
	n.prev, n.next = nil, nil
	l.length--
	return true
}

// follower returns next, or the first node in place of the end of the list.
func (l *List[T]) follower(next *Node[T]) *Node[T] {
	if next == nil {
		return l.first
	}
	return next
}
