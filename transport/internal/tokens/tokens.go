// Package tokens numbers a loop's descriptors. The kernel is given the number in
// place of a pointer, and hands it back with each event.
package tokens

import "iter"

// A Table gives each entry a small number, and reuses the numbers of removed
// entries. Its zero value is empty, and the zero T stands for no entry.
type Table[T comparable] struct {
	entries []T
	free    []int32
}

// Add returns the token of a new entry.
func (t *Table[T]) Add(entry T) (token int32) {
	if last := len(t.free) - 1; last >= 0 {
		token, t.free = t.free[last], t.free[:last]
		t.entries[token] = entry
		return token
	}
	t.entries = append(t.entries, entry)
	return int32(len(t.entries) - 1)
}

// Get returns a token's entry, or the zero T if it has none.
func (t *Table[T]) Get(token int32) (entry T) {
	if uint(token) < uint(len(t.entries)) {
		return t.entries[token]
	}
	return entry
}

// Remove frees a token that is in use.
func (t *Table[T]) Remove(token int32) {
	var none T
	t.entries[token] = none
	t.free = append(t.free, token)
}

// Len returns the number of entries.
func (t *Table[T]) Len() int { return len(t.entries) - len(t.free) }

// All yields the entries. They may be removed meanwhile.
func (t *Table[T]) All() iter.Seq[T] {
	return func(yield func(T) bool) {
		var none T
		for _, entry := range t.entries {
			if entry != none && !yield(entry) {
				return
			}
		}
	}
}
