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
	timer    Timer
	link     timerOwner
	expired  func()
	period   time.Duration
	deadline time.Duration
	unread   int32  // how much input was waiting when peerHasSent last looked
	resets   uint16 // counts Reset and Stop, so that an expiry which waits for a sweep can tell that it is out of date
	kind     timeoutKind
	asleep   bool // it ran out during a pause, and has not been reset or stopped since
	listed   bool // it is among the sleepers of a channel
	amended  bool // the peer has had its extra time since the last Reset
}

type timeoutKind uint8

const (
	forOutput   timeoutKind = iota // only a blocked loop excuses the peer
	forIdleness                    // the read limit does too
	forInput                       // a pause does too
	forAnswer                      // output that is moving, or that we hold back, does too
)

// NewInputTimeout returns a timeout for a wait on the peer's input; start it with
// [Timeout.Reset]. It does not expire while the channel is paused, and starts again when a
// pause ends. It also starts again while the channel is over its read limit, as long as the
// peer still sends or reads. It never expires on a closing channel.
func (c *Context) NewInputTimeout(expired func()) *Timeout {
	c.mustBeOnLoop("NewInputTimeout")
	return newTimeout(c.ch, expired, forInput)
}

// NewAnswerTimeout is [Context.NewInputTimeout] for an answer to what has been written, such
// as a pong. The peer cannot answer before it has read the question, so the time also starts
// again while the peer is taking output, or a handler holds output back; see
// [Context.WaitingFor]. A peer that stops reading is found up to one period late.
func (c *Context) NewAnswerTimeout(expired func()) *Timeout {
	c.mustBeOnLoop("NewAnswerTimeout")
	return newTimeout(c.ch, expired, forAnswer)
}

// NewOutputTimeout returns a timeout that also expires while the channel is paused or
// closing; start it with [Timeout.Reset]. It suits a wait for the peer to read, which
// [Context.WaitingFor] measures.
func (c *Context) NewOutputTimeout(expired func()) *Timeout {
	c.mustBeOnLoop("NewOutputTimeout")
	return newTimeout(c.ch, expired, forOutput)
}

func newTimeout(ch *Channel, expired func(), kind timeoutKind) *Timeout {
	t := &Timeout{link: timerOwner{ch: ch}, expired: expired, kind: kind}
	t.timer.setUpForReuse(&t.link, t.look)
	return t
}

// Reset starts the timeout, or starts it again. It expires once, after that long from now.
func (t *Timeout) Reset(after time.Duration) {
	ch := t.link.ch
	ch.mustBeOnLoop("Timeout.Reset")
	t.period, t.deadline, t.amended, t.asleep = after, later(ch.loop.elapsed(), after), false, false
	t.resets++
	t.timer.startAt(t.deadline)
}

// Stop keeps the timeout from expiring until it is next reset.
func (t *Timeout) Stop() {
	t.link.ch.mustBeOnLoop("Timeout.Stop")
	t.resets++
	t.asleep = false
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
	l.afterSweep(func() {
		if t.resets == resets && t.deadline == deadline {
			t.judge()
		}
	})
}

// judge runs after the deadline and a sweep. It calls expired, unless the peer is not to blame.
func (t *Timeout) judge() {
	ch, period := t.link.ch, t.period
	if !ch.Active() || t.kind != forOutput && !ch.life.live() {
		return
	}
	blamed := period
	for at := ch; at != nil && t.kind != forOutput; at = at.parent() { // A child hears only through its parent.
		if t.kind >= forInput && !at.in.listening() {
			t.sleepOn(at)
			return
		}
		blamed = min(blamed, t.blameOn(at))
	}
	if blamed < period {
		t.Reset(period - blamed)
		t.period = period
		return
	}
	defer ch.containPanic()
	t.expired()
}

// blameOn returns the longest that the peer can be said to have kept ch waiting.
func (t *Timeout) blameOn(ch *Channel) time.Duration {
	blamed, throttled := never, ch.in.throttled()
	if t.kind >= forInput {
		blamed = ch.loop.since(ch.progress.resumedAt)
	}
	if !throttled && (t.kind != forAnswer || ch != t.link.ch) {
		return blamed
	}
	who, still := ch.progress.probe(ch)
	if who == Ourselves || throttled && (t.peerHasSent(ch) || who == Nobody) {
		return 0
	}
	return min(blamed, still)
}

// peerHasSent reports whether more input waits unread than at the last call.
func (t *Timeout) peerHasSent(ch *Channel) bool {
	before := t.unread
	t.unread = int32(ch.in.unread(ch))
	return t.unread != before && t.unread > 0
}

func (t *Timeout) sleepOn(paused *Channel) {
	if !t.listed {
		paused.in.sleep(t)
	}
	t.asleep, t.listed = true, true
}

func (t *Timeout) wake() {
	t.listed = false
	if t.asleep {
		t.Reset(t.period)
	}
}
