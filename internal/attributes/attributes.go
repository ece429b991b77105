// Package attributes keeps a few values by key, in one word while there are none.
package attributes

import "sync/atomic"

// A Set may be used by any goroutine. It is copied rather than changed, so readers need no lock.
type Set struct{ first atomic.Pointer[attribute] }

type attribute struct {
	key, value any
	next       *attribute
}

// Get returns the value of key, and whether it has one.
func (s *Set) Get(key any) (value any, ok bool) {
	if a := s.first.Load().find(key); a != nil {
		return a.value, true
	}
	return nil, false
}

// Put gives key a value.
func (s *Set) Put(key, value any) {
	for stored := false; !stored; {
		old := s.first.Load()
		stored = s.first.CompareAndSwap(old, &attribute{key, value, old.without(key)})
	}
}

// PutOnce is Put, unless key has a value already. It returns the key's value after that.
func (s *Set) PutOnce(key, value any) any {
	for {
		old := s.first.Load()
		if found := old.find(key); found != nil {
			return found.value
		}
		s.first.CompareAndSwap(old, &attribute{key, value, old})
	}
}

func (a *attribute) find(key any) *attribute {
	for a != nil && a.key != key {
		a = a.next
	}
	return a
}

// without returns a list that lacks key. The entries after that key are shared, not copied.
func (a *attribute) without(key any) *attribute {
	found := a.find(key)
	if found == nil {
		return a
	}
	list := found.next
	for ; a != found; a = a.next {
		list = &attribute{a.key, a.value, list}
	}
	return list
}
