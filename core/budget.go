package core

// This file owns a group's two bounds on memory, one for output and one for input. When one
// is passed, it chooses the channels to close, which is called evicting them. A holder is a
// channel that may be evicted: one with output that waits for its peer, or with input that
// its handlers keep.

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
)

// A budget bounds memory across a group's channels. Any goroutine may use it.
type budget struct {
	group *Group
	limit int64
	// standing returns when a channel last made progress, and how much it holds. The
	// instant is zero for a channel that is not a holder.
	standing func(*Channel) (instant, int64)
	// evict starts to close a channel. It must call evicted once the channel has closed.
	evict func(ch *Channel, holds int64)

	used     atomic.Int64
	holders  atomic.Int64 // how many holders there are
	arrivals atomic.Int64 // how often a channel has become a holder
	freeing  atomic.Int64 // what is held by channels that are being evicted

	mu sync.Mutex
	// suspects is the result of the last search, with the next victim last. It
	// spares a search of every channel for each eviction.
	suspects []suspect
	// searchedOutAt is the value that arrivals had at the last search that found nobody
	// more to evict. Until there is a new holder, another search would be in vain too.
	searchedOutAt int64
}

type suspect struct {
	ch    *Channel
	since instant
	holds int64
}

func (b *budget) charge(bytes int64) { b.used.Add(bytes) }

func (b *budget) total() int64 { return max(b.used.Load(), 0) }

// exceeded reports whether the budget will still be passed when the evictions that are
// under way have finished.
func (b *budget) exceeded() bool {
	used := b.used.Load()
	return used > b.limit && used-b.freeing.Load() > b.limit
}

// overrun reports whether the budget is passed by more than maxOverrun, which is the
// allowance for writes that wait for a busy loop.
func (b *budget) overrun() bool { return b.used.Load()-b.freeing.Load()-maxOverrun > b.limit }

// noteHolder counts a channel in or out of those that the budget may evict. The caller
// must first have updated the channel's standing, so that a search finds the new holder.
func (b *budget) noteHolder(holds bool) {
	if !holds {
		b.holders.Add(-1)
		return
	}
	b.holders.Add(1)
	b.arrivals.Add(1)
}

// enforce evicts the channels that have made no progress for longest, until the
// rest fit. It reports whether they do.
func (b *budget) enforce() bool {
	if b.holders.Load() == 0 {
		return !b.exceeded()
	}
	var victims []suspect
	b.mu.Lock()
	arrivals := b.arrivals.Load()
	for searched, passedOver := false, false; b.exceeded(); {
		if len(b.suspects) == 0 {
			if searched && !passedOver {
				b.searchedOutAt = arrivals
			}
			if searched || b.searchedOutAt == arrivals {
				break
			}
			b.suspects, searched = b.search(), true
			continue
		}
		last := len(b.suspects) - 1
		s := b.suspects[last]
		b.suspects[last], b.suspects = suspect{}, b.suspects[:last]
		// A suspect that has made progress since the search is no longer the next in line.
		if since, holds := b.standing(s.ch); since != s.since {
			passedOver = passedOver || searched
		} else if evictionKey.setOnce(s.ch, &s) == &s {
			s.holds = holds
			b.freeing.Add(holds)
			victims = append(victims, s)
		}
	}
	b.mu.Unlock()
	for _, s := range victims {
		b.evict(s.ch, s.holds)
	}
	return !b.exceeded()
}

// evictionKey marks a channel that one of the budgets has chosen, so that it is evicted only once.
var evictionKey = NewKey[*suspect]("eviction")

// evicted is called on an evicted channel's loop once the channel has closed. If it shared
// its bytes with other channels they are still held, and more must be evicted.
func (b *budget) evicted(holds int64) {
	if b.freeing.Add(-holds); b.exceeded() {
		b.enforce()
	}
}

// search returns all holders, sorted so that the last has made no progress for longest.
// Among equals, the last holds most.
func (b *budget) search() (suspects []suspect) {
	for _, ch := range b.group.openChannels() {
		if since, holds := b.standing(ch); since != 0 {
			suspects = append(suspects, suspect{ch, since, holds})
		}
	}
	slices.SortFunc(suspects, func(a, b suspect) int {
		return cmp.Or(cmp.Compare(int32(b.since-a.since), 0), cmp.Compare(a.holds, b.holds))
	})
	return suspects
}

func (g *Group) setUpBudgets() {
	g.output.setUp(g, g.config.budget,
		func(ch *Channel) (instant, int64) { return ch.meter.waitingSince(ch), ch.meter.weight() },
		func(ch *Channel, holds int64) {
			ch.condemn(overBudgetError(ch, holds))
			ch.Closed().OnComplete(func(struct{}, error) { g.output.evicted(holds) })
		})
	g.input.setUp(g, g.config.inputBudget, inputStanding, evictForInput)
}

func (b *budget) setUp(g *Group, limit int64, standing func(*Channel) (instant, int64), evict func(*Channel, int64)) {
	b.group, b.limit, b.standing, b.evict = g, limit, standing, evict
}

func overBudgetError(ch *Channel, holds int64) error {
	return ch.opError("write", fmt.Errorf("%w: this channel holds %d bytes", ErrOverBudget, holds))
}
