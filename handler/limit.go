// This file owns the cap on open channels, and on those that are being refused.

package handler

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gyre/gyre/core"
)

// maxRefused is how many refused channels may be open at once, to deliver their
// refusals.
const maxRefused = 64

// A ConnectionLimit caps how many channels are open at once, across any number
// of listeners, loops and groups.
type ConnectionLimit struct {
	limit int64
	open  atomic.Int64

	mu sync.Mutex
	// refused lists the refused channels, oldest first. Some may have closed since.
	refused []*core.Channel
}

// NewConnectionLimit returns a limit of that many channels. Zero or less is no
// limit, and only counts them.
func NewConnectionLimit(channels int) *ConnectionLimit {
	return &ConnectionLimit{limit: int64(channels)}
}

// Admit counts ch until it closes, or fails with [core.ErrTooManyChannels]. Call
// it first in an initializer. Return its error to drop the connection, or write
// a refusal and close the channel.
//
// A refused channel holds a descriptor until its close ends, which its peer can
// delay. So at most 64 are left open, and past that the oldest is aborted.
func (l *ConnectionLimit) Admit(ch *core.Channel) error {
	for {
		open := l.open.Load()
		if l.limit > 0 && open >= l.limit {
			return l.refuse(ch)
		}
		if l.open.CompareAndSwap(open, open+1) {
			break
		}
	}
	// A handler is removed before the close future completes, so with one to count
	// down, whoever waits for that future finds the place free. A handler that is added
	// off the loop might never join the pipeline, so there the future counts down.
	if !ch.Loop().InEventLoop() || ch.Pipeline().Add(admitted{l}) != nil {
		ch.Closed().OnComplete(func(struct{}, error) { l.open.Add(-1) })
	}
	return nil
}

func (l *ConnectionLimit) refuse(ch *core.Channel) error {
	cause := fmt.Errorf("%w: the limit is %d", core.ErrTooManyChannels, l.limit)
	if oldest := l.noteRefused(ch); oldest != nil {
		oldest.Flush() // so that its refusal goes out ahead of the reset
		oldest.Abort(cause)
	}
	return cause
}

// noteRefused returns the channel that must make room for ch, or nil.
func (l *ConnectionLimit) noteRefused(ch *core.Channel) (oldest *core.Channel) {
	l.mu.Lock()
	defer l.mu.Unlock()
	refused := slices.DeleteFunc(l.refused, func(old *core.Channel) bool { return old == ch || !old.Active() })
	if len(refused) == maxRefused {
		oldest = refused[0]
		refused = slices.Delete(refused, 0, 1)
	}
	l.refused = append(refused, ch)
	return oldest
}

// Open returns how many admitted channels are open.
func (l *ConnectionLimit) Open() int { return int(l.open.Load()) }

type admitted struct{ limit *ConnectionLimit }

func (h admitted) OnRemoved(*core.Context) { h.limit.open.Add(-1) }
