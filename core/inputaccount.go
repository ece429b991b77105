package core

// This file owns how much input a channel's handlers hold, as they declare it.

import (
	"fmt"
	"math"
	"sync/atomic"
	"time"
)

// evictionGrace is how long a channel that is closed for the input budget may take to send
// a last message. It is short because the handlers keep their memory until the channel
// ends.
const evictionGrace = 100 * time.Millisecond

// accountClosed replaces the total of a channel that has ended. It is so far below zero
// that late calls of CountInput cannot make the account look open again.
const accountClosed = math.MinInt64 / 2

// inputAccount is made when a channel first holds input.
type inputAccount struct {
	held  atomic.Int64
	since atomic.Uint32 // the instant at which held last shrank, or rose from zero
}

var inputAccountKey = NewKey[*inputAccount]("held input")

// CountInput reports that a handler keeps that many more bytes of input in memory, or
// fewer if bytes is negative. They count towards [WithInputBudget]. A decrease counts
// as progress, which protects the channel when the budget is exceeded, so report one
// whenever a message is complete. The count is dropped when the channel closes. Any
// goroutine may call it.
func (ch *Channel) CountInput(bytes int) {
	account, ok := inputAccountKey.own(ch)
	if !ok && bytes > 0 && ch.Active() {
		account, ok = inputAccountKey.setOnce(ch, &inputAccount{}), true
	}
	if ok && bytes != 0 {
		account.change(ch, int64(bytes))
	}
}

func (a *inputAccount) change(ch *Channel, bytes int64) {
	budget := &ch.loop.group.input
	// The time is stored before the total. Otherwise a search on another loop could
	// find the new total beside an old time, and evict a prompt channel first.
	if before := a.held.Load(); before+bytes > 0 && (before <= 0 || bytes < 0) {
		a.since.Store(uint32(ch.loop.instant()))
	}
	held := a.held.Add(bytes)
	if held < accountClosed/2 {
		return
	}
	budget.charge(bytes)
	if holds, heldBefore := held > 0, held-bytes > 0; holds != heldBefore {
		budget.noteHolder(holds)
	}
	if !ch.Active() {
		a.close(ch) // The channel may have ended just before the account was made.
	} else if bytes > 0 && budget.total() > budget.limit {
		budget.enforce()
		ch.loop.group.inputWaiters.holdBack(budget, ch)
	}
}

// closeInputAccount forgets what a channel that has ended still holds.
func closeInputAccount(ch *Channel) {
	if account, ok := inputAccountKey.own(ch); ok {
		account.close(ch)
	}
}

func (a *inputAccount) close(ch *Channel) {
	if held := a.held.Swap(accountClosed); held > accountClosed/2 {
		if ch.loop.group.input.charge(-held); held > 0 {
			ch.loop.group.input.noteHolder(false)
		}
	}
}

// inputStanding is the standing function of the input budget.
func inputStanding(ch *Channel) (instant, int64) {
	if a, ok := inputAccountKey.own(ch); ok {
		if held := a.held.Load(); held > 0 {
			return max(instant(a.since.Load()), 1), held
		}
	}
	return 0, 0
}

// evictForInput fails the channel, so that OnError can tell the peer why, and aborts it
// after evictionGrace.
func evictForInput(ch *Channel, holds int64) {
	cause := ch.opError("read", fmt.Errorf("%w: this channel holds %d bytes", ErrOverInputBudget, holds))
	ch.Closed().OnComplete(func(struct{}, error) {
		g := ch.loop.group
		g.input.evicted(holds)
		g.inputWaiters.release(&g.input)
	})
	ch.Pause() // The channel must read nothing more while the task below waits.
	ch.loop.post(followUp(func() {
		ch.out.noteEnder(ch, nil)
		ch.life.fire(ch, failed, cause)
		ch.after(evictionGrace, func() { ch.life.fire(ch, aborted, cause) })
	}))
}
