package core

// This file owns a loop's list of its open channels, in which shutdown and the
// budgets find them.

import (
	"slices"
	"sync"
)

// A roster may be listed by any goroutine. Only its loop changes it, so the lock is almost
// never contended.
type roster struct {
	mu       sync.Mutex
	channels []*Channel
}

// A rosterSlot is a channel's place in its loop's roster.
type rosterSlot int32

// add lists a channel and reports true, unless the group takes no more channels.
func (r *roster) add(ch *Channel) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if ch.loop.group.drain.stage() >= groupSealed {
		return false
	}
	ch.slot = rosterSlot(len(r.channels))
	r.channels = append(r.channels, ch)
	if ch.child() == nil {
		ch.loop.counters.addChannels(1)
	}
	return true
}

func (r *roster) remove(ch *Channel) {
	r.mu.Lock()
	defer r.mu.Unlock()
	last := len(r.channels) - 1
	r.channels[last].slot = ch.slot
	r.channels[ch.slot] = r.channels[last]
	r.channels[last] = nil
	r.channels = r.channels[:last]
	if ch.child() == nil {
		ch.loop.counters.addChannels(-1)
	}
}

func (r *roster) list() []*Channel {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.channels)
}
