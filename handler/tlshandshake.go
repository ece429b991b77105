// This file owns a TLS handshake, from the first byte to its outcome.

package handler

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/bytequeue"
)

// maxHandshakeInput is how much may wait for a handshake's next turn before
// reading stops. It must be more than a record, since the first turn waits for a whole one.
const maxHandshakeInput = 32 << 10

// A tls.Conn keeps the buffer that its handshake's messages were collected in, and parts
// of those messages, for life. The allowance for a TLS channel in docs/production.md
// covers a handshake of usualHandshake bytes. Each byte past that was measured to cost
// up to handshakeCostFactor bytes, which count against the input budget.
const (
	usualHandshake      = 8 << 10
	handshakeCostFactor = 4
)

// handshake runs a tls.Conn's handshake on a goroutine, in turns. A turn begins when
// the loop hands the wire, with all the input so far, to the goroutine. It ends when
// the goroutine needs more input, hands the wire back and parks. Only one of them has
// the wire at a time, so the wire needs no lock. Each turn takes one of the [slots].
type handshake struct {
	config   *tls.Config
	client   bool
	s        *session
	c        *core.Context
	complete func(tls.ConnectionState, error)
	ctx      context.Context
	cancel   context.CancelFunc
	wake     chan struct{} // starts the parked goroutine's next turn, or is closed to end it
	turn     turn

	// Only the goroutine uses this.
	hasSlot bool

	// Only the loop uses these.
	started, inTurn bool
	finished        bool            // the goroutine has left the tls.Conn
	fed             bytequeue.Queue // the input of the current turn
	timer           *core.Timeout
	given           int   // how much the tls.Conn has been fed, which it may keep
	emitted         int64 // where its output ends, in the positions of Context.Progress
	watcher         *core.Context
	resumeWrites    func()
	stopReading     func() // ends KeepReading
}

// prepare makes the session's tls.Conn, and holds writes back.
func (h *handshake) prepare(s *session, c *core.Context) {
	h.s, h.c, h.resumeWrites = s, c, c.PauseWrites()
	outcome, complete := core.NewPromise[tls.ConnectionState](c.Loop())
	s.outcome.Store(outcome)
	h.complete = complete
	if h.client {
		s.conn = tls.Client(&s.wire, h.config)
	} else {
		s.conn = tls.Server(&s.wire, h.config)
	}
}

func (h *handshake) begin() {
	h.emitted, _ = h.c.Progress()
	h.startTimer()
	_ = h.c.AddAfter(closeWatcher{h}) // It fails only if the channel has closed, which ends the handshake.
	if h.s.handshake == h {
		h.advance()
	}
}

// startTimer counts the timeout in slices, each of which starts when the timer of the
// last one has run. However long the loop is blocked, the peer loses only one slice.
// It loses none while a handler such as a shaper holds this end's messages back.
func (h *handshake) startTimer() {
	timeout := h.s.settings.handshakeTimeout
	left := timeout
	nextSlice := func() {
		slice := min(left, sliceOf(timeout))
		left -= slice
		h.timer.Reset(slice)
	}
	h.timer = h.c.NewOutputTimeout(func() {
		switch written, sent := h.c.Progress(); {
		case written < h.emitted && sent == written:
			h.timer.Reset(sliceOf(timeout))
		case left > 0:
			nextSlice()
		default:
			h.s.fail(h.c, fmt.Errorf("%w after %v", ErrHandshakeTimeout, timeout))
		}
	})
	nextSlice()
}

// advance asks for a turn if there is something to do, and stops reading while too
// much input waits.
func (h *handshake) advance() {
	s := h.s
	switch {
	case h.inTurn:
	case h.started && s.held.Len() > 0, !h.started && (h.client || decidesHello(s.held.Bytes())):
		h.requestTurn()
	case s.heardFIN:
		s.fail(h.c, handshakeError(ErrTLSTruncated))
		return
	}
	full := s.held.Len() >= maxHandshakeInput
	h.setReading(!full)
	h.c.SetPaused(full)
}

// setReading says whether to read in spite of other handlers' pauses.
func (h *handshake) setReading(on bool) {
	if on && h.stopReading == nil {
		h.stopReading = h.c.KeepReading()
	} else if !on && h.stopReading != nil {
		h.stopReading()
		h.stopReading = nil
	}
}

func handshakeError(err error) error { return fmt.Errorf("gyre: TLS handshake: %w", err) }

func (h *handshake) requestTurn() {
	s, underWay := h.s, h.started
	h.fed = s.held.Take()
	s.wire.in, h.given = h.fed.Bytes(), h.given+h.fed.Len()
	h.started, h.inTurn = true, true
	if underWay {
		h.turn.start = func() { h.wake <- struct{}{} }
	} else {
		h.ctx, h.cancel = context.WithCancel(context.Background())
		h.wake = make(chan struct{}, 1)
		s.wire.await = h.await
		h.turn.start = func() { go h.run() }
	}
	s.settings.slots.request(&h.turn, underWay)
}

// run is the goroutine.
func (h *handshake) run() {
	h.hasSlot = true
	guard(func() error {
		if err := h.ctx.Err(); err != nil {
			return err
		}
		return h.s.conn.HandshakeContext(h.ctx)
	}, func(err error) { h.yield(true, err) })
}

// await is called by the wire when the input runs out. It parks until the next turn.
func (h *handshake) await() error {
	h.yield(false, nil)
	_, h.hasSlot = <-h.wake
	if !h.hasSlot {
		return net.ErrClosed
	}
	return h.ctx.Err()
}

// yield ends the goroutine's turn, if it has one.
func (h *handshake) yield(finished bool, err error) {
	if h.hasSlot {
		h.hasSlot = false
		h.s.settings.slots.release()
		core.Post(h.c.Loop(), func() { h.turnEnded(finished, err) })
	}
}

// turnEnded runs on the loop, which has the wire again.
func (h *handshake) turnEnded(finished bool, err error) {
	s, c := h.s, h.c
	if !c.Channel().Active() || s.handshake != h {
		return
	}
	h.inTurn, h.finished, s.ownsWire = false, finished, true
	if len(s.wire.in) > 0 {
		// What the turn did not read goes before what has arrived since.
		h.given -= len(s.wire.in)
		h.fed.Discard(h.fed.Len() - len(s.wire.in))
		h.fed.Append(s.held.Bytes())
		s.held, h.fed = h.fed, s.held
	}
	s.wire.in, s.handshakeCost = nil, handshakeCostFactor*max(h.given-usualHandshake, 0)
	h.fed.Reset()
	h.emitted += int64(s.wire.out.Len())
	s.sendOutput(c)
	switch {
	case s.handshake != h:
	case err != nil:
		s.fail(c, handshakeError(err))
	case finished:
		h.succeed()
	default:
		s.ownsWire = false
		h.advance()
	}
	s.countInput(true)
}

func (h *handshake) succeed() {
	s, c := h.s, h.c
	state := s.conn.ConnectionState()
	s.wire.await, s.wire.undigested = nil, 0
	// A brief pause makes core call OnResume, which delivers the input that came
	// early as an ordinary batch of reads.
	if s.held.Len() > 0 || s.heardFIN {
		defer c.Channel().Pause()()
	}
	// Core passes on the waiting writes in a task. Resuming first puts that task ahead
	// of any that the future's waiters post.
	h.resumeWrites()
	h.complete(state, nil)
	s.outcome.Store(nil)
	h.end(nil)
	c.FireEvent(TLSEstablished{State: state})
}

// end frees all that the handshake holds, except its pause on writes. After a
// failure the waiting writes must not go out, so they fail as the channel closes.
func (h *handshake) end(cause error) {
	h.s.handshake = nil
	h.s.ownsWire = h.finished // Otherwise the goroutine needs the wire in order to end.
	h.complete(tls.ConnectionState{}, cause)
	if h.started {
		h.s.settings.slots.withdraw(&h.turn)
		h.cancel()
		close(h.wake)
	}
	if h.timer != nil {
		h.timer.Stop()
	}
	h.setReading(false)
	h.c.SetPaused(false)
	if h.watcher != nil {
		h.watcher.Remove()
	}
}

var errAbandoned = handshakeError(net.ErrClosed)

// closeWatcher stands behind the TLS handler during the handshake, where it sees a
// close before that waits with the paused writes. If no write is waiting it abandons
// the handshake, so that a silent peer delays neither Close nor shutdown.
type closeWatcher struct{ h *handshake }

func (w closeWatcher) OnAdded(c *core.Context) { w.h.watcher = c }

func (w closeWatcher) OnClose(c *core.Context) {
	c.EndWrites() // Otherwise another goroutine's write could be accepted just after the look below.
	written, sent := c.Progress()
	if h := w.h; c.Channel().Backlog() == written-sent {
		h.s.stop(errAbandoned)
		h.c.Close()
	} else {
		c.Close()
	}
}

// closeCause is what a handshake that its channel cut short fails with.
func closeCause(ch *core.Channel) error {
	if cause := ch.Err(); cause != nil {
		return fmt.Errorf("%w: %w", errAbandoned, cause)
	}
	return errAbandoned
}
