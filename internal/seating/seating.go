// Package seating is a set whose snapshots cost nothing. They share its seats, so a member that
// leaves only marks its own. The seats are copied when half of them are vacant, and a set that
// empties member by member therefore costs no more than one that fills.
package seating

import "sync/atomic"

// A Set needs a lock around its methods, though its snapshots need none. Its zero value is empty.
type Set[T any] struct {
	places map[*T]int
	now    Snapshot[T]
}

// A Snapshot is the members that a set had at one moment.
type Snapshot[T any] struct {
	seats    []seat[T]
	removals uint64 // how many the set had seen
}

type seat[T any] struct {
	member atomic.Pointer[T]
	leftAt atomic.Uint64 // the number of the removal that emptied it, or zero
}

// Len returns how many members there are.
func (s *Set[T]) Len() int { return len(s.places) }

// Has reports whether member is one.
func (s *Set[T]) Has(member *T) bool {
	_, ok := s.places[member]
	return ok
}

// Add adds a member, which must not be one already.
func (s *Set[T]) Add(member *T) {
	if s.places == nil {
		s.places = map[*T]int{}
	}
	place := len(s.now.seats)
	s.places[member], s.now.seats = place, append(s.now.seats, seat[T]{})
	s.now.seats[place].member.Store(member)
}

// Remove takes a member out. If it is gone for good, earlier snapshots may forget it too.
func (s *Set[T]) Remove(member *T, gone bool) {
	seats := s.now.seats
	s.now.removals++
	seats[s.places[member]].leftAt.Store(s.now.removals)
	if gone {
		seats[s.places[member]].member.Store(nil)
	}
	delete(s.places, member)
	if s.Len() > len(seats)/2 {
		return
	}
	s.now.seats = make([]seat[T], 0, s.Len())
	for i := range seats {
		if seats[i].leftAt.Load() == 0 {
			s.Add(seats[i].member.Load())
		}
	}
}

// Snapshot returns the members that there are now.
func (s *Set[T]) Snapshot() Snapshot[T] { return s.now }

// Seats returns how many seats there are, of which at least half are taken.
func (s *Snapshot[T]) Seats() int { return len(s.seats) }

// At returns who sits or has sat in a seat, or nil if that member is gone for good.
func (s *Snapshot[T]) At(place int) *T { return s.seats[place].member.Load() }

// Taken reports whether a seat had its member at the snapshot's moment.
func (s *Snapshot[T]) Taken(place int) bool {
	if place >= len(s.seats) {
		return false
	}
	leftAt := s.seats[place].leftAt.Load()
	return leftAt == 0 || leftAt > s.removals
}

// SameSeats reports whether a place means the same seat in two snapshots, neither of them empty.
func (s *Snapshot[T]) SameSeats(other *Snapshot[T]) bool { return &s.seats[0] == &other.seats[0] }
