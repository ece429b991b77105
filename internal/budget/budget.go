// Package budget bounds the memory that many holders use together. When the bound is passed,
// it chooses the holders to close, which is called evicting them. Any goroutine may use
// anything here.
package budget

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
)

// An Instant is a time that may wrap around, so only differences mean anything. Zero stands for
// no time at all.
type Instant uint32

// A Policy is what a Budget knows of its holders.
type Policy[H any] interface {
	// Candidates returns everything that may be a holder.
	Candidates() []H
	// Standing returns when h last made progress, and how much it holds. The instant is zero
	// if h cannot be evicted.
	Standing(h H) (since Instant, holds int64)
	// Choose marks h as a victim, and reports whether it was not one already.
	Choose(h H) bool
	// Evict starts to close h. It must call [Budget.Evicted] once that is done.
	Evict(h H, holds int64)
}

// A Budget is a limit on a [Total].
type Budget[H any] struct {
	*Total
	policy Policy[H]
	limit  int64

	holders  atomic.Int64 // how many holders there are
	arrivals atomic.Int64 // how often something has become a holder
	freeing  atomic.Int64 // what is held by the victims that have yet to close

	mu sync.Mutex
	// suspects is the result of the last search, with the next victim last. It
	// spares a search of every candidate for each eviction.
	suspects []suspect[H]
	// searchedOutAt is the value that arrivals had at the last search that found nobody
	// more to evict. Until there is a new holder, another search would be in vain too.
	searchedOutAt int64
	waiters       []func()
}

type suspect[H any] struct {
	holder H
	since  Instant
	holds  int64
}

// New returns a budget of which nothing is used.
func New[H any](limit int64, policy Policy[H]) *Budget[H] {
	return &Budget[H]{Total: &Total{}, policy: policy, limit: limit}
}

// Exceeded reports whether the budget will still be passed when the evictions that are under
// way have finished.
func (b *Budget[H]) Exceeded() bool { return b.Used() > b.limit && b.Excess() > 0 }

// Excess returns by how much that will be.
func (b *Budget[H]) Excess() int64 { return b.Used() - b.freeing.Load() - b.limit }

// NoteHolder counts a holder in or out. The caller must first have updated its standing, so
// that a search finds it.
func (b *Budget[H]) NoteHolder(holds bool) {
	if !holds {
		b.holders.Add(-1)
		return
	}
	b.holders.Add(1)
	b.arrivals.Add(1)
}

// Enforce evicts the holders that have made no progress for longest, until the rest fit. It
// reports whether they do.
func (b *Budget[H]) Enforce() bool {
	if b.Exceeded() && b.holders.Load() > 0 {
		for _, victim := range b.chooseVictims() {
			b.policy.Evict(victim.holder, victim.holds)
		}
	}
	return !b.Exceeded()
}

func (b *Budget[H]) chooseVictims() (victims []suspect[H]) {
	b.mu.Lock()
	defer b.mu.Unlock()
	arrivals := b.arrivals.Load()
	victims, _ = b.takeSuspects(victims)
	if !b.Exceeded() || b.searchedOutAt == arrivals {
		return victims
	}
	b.search()
	victims, passedOver := b.takeSuspects(victims)
	if b.Exceeded() && !passedOver {
		b.searchedOutAt = arrivals
	}
	return victims
}

// takeSuspects makes victims of suspects while the budget is exceeded. It passes over one that
// has made progress since the search, and so is no longer the next in line.
func (b *Budget[H]) takeSuspects(victims []suspect[H]) (_ []suspect[H], passedOver bool) {
	for len(b.suspects) > 0 && b.Exceeded() {
		last := len(b.suspects) - 1
		s := b.suspects[last]
		b.suspects[last], b.suspects = suspect[H]{}, b.suspects[:last]
		since, holds := b.policy.Standing(s.holder)
		if since != s.since {
			passedOver = true
			continue
		}
		chosen := b.policy.Choose(s.holder)
		if chosen {
			b.freeing.Add(holds)
			victims = append(victims, suspect[H]{s.holder, since, holds})
		}
	}
	return victims, passedOver
}

// search lists all holders, so that the last has made no progress for longest. Among equals,
// the last holds most.
func (b *Budget[H]) search() {
	for _, h := range b.policy.Candidates() {
		if since, holds := b.policy.Standing(h); since != 0 {
			b.suspects = append(b.suspects, suspect[H]{h, since, holds})
		}
	}
	slices.SortFunc(b.suspects, func(x, y suspect[H]) int {
		return cmp.Or(cmp.Compare(int32(y.since-x.since), 0), cmp.Compare(x.holds, y.holds))
	})
}

// Evicted reports that a victim has closed. If it shared its bytes with others they are still
// held, and more must be evicted.
func (b *Budget[H]) Evicted(holds int64) {
	b.freeing.Add(-holds)
	b.Enforce()
	b.releaseWaiters()
}

// A budget is crowded when it is passed by more than one part in slack.
const slack = 8

// Crowded reports whether the budget is well passed while victims have yet to close. A victim
// keeps its memory until then, and meanwhile the others could take many times the budget.
func (b *Budget[H]) Crowded() bool { return b.Used()-b.limit > b.limit/slack && b.freeing.Load() > 0 }

// AfterCrowding calls resume once the budget is not crowded.
func (b *Budget[H]) AfterCrowding(resume func()) {
	b.mu.Lock()
	b.waiters = append(b.waiters, resume)
	b.mu.Unlock()
	b.releaseWaiters() // The last eviction may have finished since the caller looked.
}

func (b *Budget[H]) releaseWaiters() {
	if b.Crowded() {
		return
	}
	b.mu.Lock()
	waiters := b.waiters
	b.waiters = nil
	b.mu.Unlock()
	for _, resume := range waiters {
		resume()
	}
}
