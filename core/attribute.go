package core

// This file owns the values that are attached to a channel by key. Core keeps its
// own rarely needed facts here too, so that channels without them stay small.

import "sync/atomic"

// A Key names an attribute of type T that any channel may carry. Keys are told
// apart by identity. Any goroutine may call their methods.
type Key[T any] struct{ name string }

// NewKey returns a new key. The name is only for people.
func NewKey[T any](name string) *Key[T] { return &Key[T]{name: name} }

// String returns the key's name.
func (k *Key[T]) String() string { return k.name }

// Get returns the channel's value for the key, and whether it has one. A child channel
// without a value of its own has its parent's.
func (k *Key[T]) Get(ch *Channel) (value T, ok bool) {
	for ; ch != nil && !ok; ch = ch.Parent() {
		value, ok = k.own(ch)
	}
	return value, ok
}

// own is Get without the parent.
func (k *Key[T]) own(ch *Channel) (value T, ok bool) {
	if a := ch.attributes.find(k); a != nil {
		value, _ = a.value.(T)
		return value, true
	}
	return value, false
}

// Set gives the channel a value for the key.
func (k *Key[T]) Set(ch *Channel, value T) {
	ch.attributes.set(k, value)
}

// setOnce sets the value unless the key already has one. It returns the key's value after that.
func (k *Key[T]) setOnce(ch *Channel, value T) T {
	value, _ = ch.attributes.addOnce(k, value).(T)
	return value
}

// attributes is a list that is copied rather than changed, so readers need no lock.
type attributes struct{ first atomic.Pointer[attribute] }

type attribute struct {
	key, value any
	next       *attribute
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
		list = &attribute{key: a.key, value: a.value, next: list}
	}
	return list
}

func (s *attributes) find(key any) *attribute { return s.first.Load().find(key) }

func (s *attributes) set(key, value any) {
	for {
		old := s.first.Load()
		if s.first.CompareAndSwap(old, &attribute{key: key, value: value, next: old.without(key)}) {
			return
		}
	}
}

func (s *attributes) addOnce(key, value any) any {
	for {
		old := s.first.Load()
		if found := old.find(key); found != nil {
			return found.value
		}
		if s.first.CompareAndSwap(old, &attribute{key: key, value: value, next: old}) {
			return value
		}
	}
}
