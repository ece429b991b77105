package handler

import (
	"fmt"
	"sync/atomic"

	"github.com/gyre/gyre/core"
)

// A ConnectionLimit caps how many channels are open at once, across any number
// of listeners, loops and groups.
type ConnectionLimit struct {
	limit int64
	open  atomic.Int64
}

// NewConnectionLimit returns a limit of that many channels. Zero or less is no
// limit, and only counts them.
func NewConnectionLimit(channels int) *ConnectionLimit {
	return &ConnectionLimit{limit: int64(channels)}
}

// Admit counts ch until it closes, or fails with [core.ErrTooManyChannels]. Call
// it first in an initializer. Return its error to drop the connection, or write
// a refusal and close the channel.
func (l *ConnectionLimit) Admit(ch *core.Channel) error {
	for {
		open := l.open.Load()
		if l.limit > 0 && open >= l.limit {
			return fmt.Errorf("%w: the limit is %d", core.ErrTooManyChannels, l.limit)
		}
		if l.open.CompareAndSwap(open, open+1) {
			break
		}
	}
	// A handler leaves before the close future completes, so whoever waits for
	// that finds the place free. Added from elsewhere, it might never join.
	if !ch.Loop().InEventLoop() || ch.Pipeline().Add(admitted{l}) != nil {
		ch.Closed().OnComplete(func(struct{}, error) { l.open.Add(-1) })
	}
	return nil
}

// Open returns how many admitted channels are open.
func (l *ConnectionLimit) Open() int { return int(l.open.Load()) }

type admitted struct{ limit *ConnectionLimit }

func (h admitted) OnRemoved(*core.Context) { h.limit.open.Add(-1) }
