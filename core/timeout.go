package core

// This file owns the timer for waits on a peer, which blames the peer only for
// time in which the channel was listening.

import "time"

const (
	// A timer that runs more than maxLateness late shows that the loop was blocked or the
	// process was stopped. The peer then gets extra time, once: as much as the timer was
	// late, but no more than the period or maxAmends.
	maxLateness = 20 * time.Millisecond
	maxAmends   = time.Second
)

// A Timeout calls a function on its channel's loop when a peer has kept a handler
// waiting for too long. Unlike a [Timer], it can be reset without allocating. It
// expires only after the loop has handled the I/O that was waiting, so a blocked loop
// does not make a live peer time out.
//
// It stops when the channel closes. Only the channel's loop may call its methods.
type Timeout struct {
	timer         Timer
	link          timerOwner
	expired       func()
	period        time.Duration
	deadline      time.Duration
	unread        int32  // how much input was waiting when excuseLivePeer last looked
	resets        uint16 // counts Reset and Stop, so that an expiry which waits for a sweep can tell that it is out of date
	input         bool   // it was made by NewInputTimeout
	amended       bool   // the peer has had its extra time since the last Reset
	ignoresPauses bool
}

// NewInputTimeout returns a timeout for a wait on the peer's input; start it with
// [Timeout.Reset]. If the time runs out while the channel is paused, the timeout starts
// again. It also starts again while the channel is over its read limit, as long as the peer
// still sends or reads. It never expires on a closing channel.
func (c *Context) NewInputTimeout(expired func()) *Timeout {
	c.mustBeOnLoop("NewInputTimeout")
	return newTimeout(c.ch, expired, true)
}

// NewOutputTimeout returns a timeout that also expires while the channel is paused or
// closing; start it with [Timeout.Reset]. It suits a wait for the peer to read, which
// [Context.Delivered] measures.
func (c *Context) NewOutputTimeout(expired func()) *Timeout {
	c.mustBeOnLoop("NewOutputTimeout")
	return newTimeout(c.ch, expired, false)
}

func newTimeout(ch *Channel, expired func(), input bool) *Timeout {
	t := &Timeout{link: timerOwner{ch: ch}, expired: expired, input: input}
	t.timer.setUpForReuse(&t.link, t.look)
	return t
}

// Reset starts the timeout, or starts it again. It expires once, after that long from now.
func (t *Timeout) Reset(after time.Duration) {
	ch := t.link.ch
	ch.mustBeOnLoop("Timeout.Reset")
	t.period, t.deadline, t.amended = after, later(ch.loop.elapsed(), after), false
	t.resets++
	t.timer.startAt(t.deadline)
}

// ignorePauses lets the timeout expire while the program has paused the channel.
// The read limit still excuses a live peer.
func (t *Timeout) ignorePauses() { t.ignoresPauses = true }

// Stop keeps the timeout from expiring until it is next reset.
func (t *Timeout) Stop() {
	t.link.ch.mustBeOnLoop("Timeout.Stop")
	t.resets++
	t.timer.Cancel()
}

// look is the timer's task. Reset does not move the timer to a later time, so look may find
// that the deadline is still ahead.
func (t *Timeout) look() {
	l := t.link.ch.loop
	now := l.elapsed()
	if late := now - t.deadline; late > maxLateness && !t.amended {
		t.deadline, t.amended = now+min(late, t.period, maxAmends), true
	}
	if now < t.deadline {
		t.timer.startAt(t.deadline)
		return
	}
	resets, deadline := t.resets, t.deadline
	l.sweep.then(l, func() {
		if t.resets == resets && t.deadline == deadline {
			t.judge()
		}
	})
}

// judge runs after the deadline and a sweep. It calls expired, unless the peer is not to blame.
func (t *Timeout) judge() {
	ch := t.link.ch
	switch {
	case !ch.Active() || t.input && !ch.life.live():
	case t.input && !t.ignoresPauses && !ch.in.listening():
		t.Reset(t.period)
	case t.input && ch.meter.throttled() && t.excuseLivePeer():
	default:
		defer ch.containPanic()
		t.expired()
	}
}

// excuseLivePeer is for a channel that has stopped reading at its read limit, and so cannot
// hear the peer. If the peer has sent or read anything within the period, it restarts the
// period from that moment and reports true.
func (t *Timeout) excuseLivePeer() bool {
	ch, before, period := t.link.ch, t.unread, t.period
	t.unread = int32(ch.in.unread(ch))
	stalled, waits := ch.sender.stalledFor(ch)
	if t.unread != before && t.unread > 0 || !waits {
		stalled = 0
	}
	if stalled < period {
		t.Reset(period - stalled)
		t.period = period
	}
	return stalled < period
}
