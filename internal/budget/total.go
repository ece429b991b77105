package budget

// This file owns the counts: a budget's total, one holder's part of it, and bytes that many
// holders share.

import (
	"math"
	"slices"
	"sync/atomic"
)

// A Total is the bytes that count towards one budget. It refers to nothing else, so that
// long-lived shared bytes keep no holder in memory.
type Total struct {
	used  atomic.Int64
	ended atomic.Bool
}

// Charge counts bytes, or takes them off if negative.
func (t *Total) Charge(bytes int64) { t.used.Add(bytes) }

// Used returns how many bytes are counted.
func (t *Total) Used() int64 { return max(t.used.Load(), 0) }

// End says that nothing will be counted any more.
func (t *Total) End() { t.ended.Store(true) }

// closed replaces the count of an account that has been closed. It is so far below zero that
// late changes cannot make the account look open again.
const closed = math.MinInt64 / 2

// An Account is one holder's part of a budget, for a holder whose progress is to free some.
type Account struct {
	held  atomic.Int64
	since atomic.Uint32 // when held last shrank, or rose from zero
}

// Standing is [Policy.Standing] for the account's holder.
func (a *Account) Standing() (since Instant, holds int64) {
	if held := a.held.Load(); held > 0 {
		return Instant(a.since.Load()), held
	}
	return 0, 0
}

// Count adds bytes to an account, or takes them off if negative.
func (b *Budget[H]) Count(a *Account, bytes int64, now func() Instant) {
	// The time is stored before the count. Otherwise a search on another goroutine could
	// find the new count beside an old time, and evict a prompt holder first.
	if before := a.held.Load(); before+bytes > 0 && (before <= 0 || bytes < 0) {
		a.since.Store(uint32(now()))
	}
	held := a.held.Add(bytes)
	if held > closed/2 {
		b.change(held-bytes, held)
	}
}

// Close forgets what an account holds, now and later.
func (b *Budget[H]) Close(a *Account) {
	held := a.held.Swap(closed)
	if held > closed/2 {
		b.change(held, 0)
	}
}

func (b *Budget[H]) change(from, to int64) {
	b.Charge(to - from)
	if from > 0 != (to > 0) {
		b.NoteHolder(to > 0)
	}
}

// Shared counts some bytes once in each total, however many holders refer to them.
type Shared struct{ shares atomic.Pointer[[]*Share] }

// A Share counts the references to shared bytes within one total.
type Share struct {
	total *Total
	size  int64
	count atomic.Int64
}

// In returns the share for a total. size must be the same in each call.
func (s *Shared) In(total *Total, size int) *Share {
	for {
		var shares []*Share
		old := s.shares.Load()
		if old != nil {
			shares = *old
		}
		for _, share := range shares {
			if share.total == total {
				return share
			}
		}
		shares = slices.DeleteFunc(slices.Clone(shares), func(share *Share) bool { return share.total.ended.Load() })
		s.shares.CompareAndSwap(old, new(append(shares, &Share{total: total, size: int64(size)})))
	}
}

// Hold counts one more reference. The first charges the total.
func (s *Share) Hold() {
	if count := s.count.Add(1); count == 1 {
		s.total.Charge(s.size)
	}
}

// Release undoes one Hold.
func (s *Share) Release() {
	if count := s.count.Add(-1); count == 0 {
		s.total.Charge(-s.size)
	}
}
