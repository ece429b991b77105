// Package watchers is a set that remembers the order in which its members came. A peer can cause
// thousands of them, so adding or removing one costs the same however many there are.
package watchers

import (
	"cmp"
	"maps"
	"slices"
	"sync"
)

// A Set may be used by any goroutine. Its zero value is empty.
type Set[W comparable] struct {
	mu     sync.Mutex
	oldest W            // Most sets have only this one, and so need no map.
	later  map[W]uint64 // The values give the order.
	added  uint64
}

// Add adds w, which is not the zero value, unless it is there already.
func (s *Set[W]) Add(w W) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var none W
	switch {
	case s.oldest == w || s.later[w] != 0:
	case s.oldest == none && s.later == nil:
		s.oldest = w
	default:
		if s.later == nil {
			s.later = map[W]uint64{}
		}
		s.added++
		s.later[w] = s.added
	}
}

// Remove takes w out, if it is there.
func (s *Set[W]) Remove(w W) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.oldest == w {
		s.oldest = *new(W)
	}
	delete(s.later, w)
	if len(s.later) == 0 {
		s.later = nil
	}
}

// InOrder returns the members, oldest first.
func (s *Set[W]) InOrder() []W {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := slices.SortedFunc(maps.Keys(s.later), func(a, b W) int { return cmp.Compare(s.later[a], s.later[b]) })
	if s.oldest != *new(W) {
		all = slices.Insert(all, 0, s.oldest)
	}
	return all
}
