package core

// This file owns the list of watchers that must hear of a channel's end: the sets that it
// is in, and the calls of Await that wait on it. A peer can cause thousands of either, so
// adding or removing one costs the same however many there are.

import (
	"cmp"
	"maps"
	"slices"
	"sync"
)

type endWatcher interface{ channelEnded(ch *Channel) }

// endWatchers may be used by any goroutine.
type endWatchers struct {
	mu     sync.Mutex
	oldest endWatcher            // Most channels have only this one, and so need no map.
	later  map[endWatcher]uint64 // The values give the order in which they were added.
	added  uint64
}

var endWatchersKey = NewKey[*endWatchers]("who waits for the channel's end")

// watchEnd adds w, unless it is there already. The caller must then check that the channel
// is still active, because otherwise w may have been added too late to be told.
func (ch *Channel) watchEnd(w endWatcher) {
	list, ok := endWatchersKey.own(ch)
	if !ok {
		list = endWatchersKey.setOnce(ch, &endWatchers{})
	}
	list.mu.Lock()
	defer list.mu.Unlock()
	switch {
	case list.oldest == w || list.later[w] != 0:
	case list.oldest == nil && list.later == nil:
		list.oldest = w
	default:
		if list.later == nil {
			list.later = map[endWatcher]uint64{}
		}
		list.added++
		list.later[w] = list.added
	}
}

func (ch *Channel) unwatchEnd(w endWatcher) {
	list, ok := endWatchersKey.own(ch)
	if !ok {
		return
	}
	list.mu.Lock()
	defer list.mu.Unlock()
	if list.oldest == w {
		list.oldest = nil
	} else if delete(list.later, w); len(list.later) == 0 {
		list.later = nil
	}
}

// tellEndWatchers tells the watchers that the channel has ended, in the order in which they
// were added.
func (ch *Channel) tellEndWatchers() {
	if list, ok := endWatchersKey.own(ch); ok {
		for _, w := range list.inOrder() {
			w.channelEnded(ch)
		}
	}
}

// leaveSets takes a closed channel out of its ChannelSets early, so that its
// OnInactive can tell whether it was the last member.
func (ch *Channel) leaveSets() {
	if list, ok := endWatchersKey.own(ch); ok {
		for _, w := range list.inOrder() {
			if set, ok := w.(*ChannelSet); ok {
				set.Remove(ch)
			}
		}
	}
}

func (list *endWatchers) inOrder() []endWatcher {
	list.mu.Lock()
	defer list.mu.Unlock()
	all := slices.SortedFunc(maps.Keys(list.later), func(a, b endWatcher) int { return cmp.Compare(list.later[a], list.later[b]) })
	if list.oldest != nil {
		all = slices.Insert(all, 0, list.oldest)
	}
	return all
}
