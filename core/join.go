package core

// This file owns joined channels: forwarding between the two, and how each pauses or ends
// the other. splice.go forwards large transfers without copying them.

import (
	"errors"
	"fmt"
)

// Join makes two stream channels forward to each other, as a proxy does. They
// may be on different loops or groups, though one loop is faster ([OnLoop]).
//
//   - What reaches the tail of one pipeline is written to the other channel.
//     Handlers such as TLS work as usual, also those that are added later.
//   - Each channel reads only while the other is writable.
//   - EOF becomes the other's CloseWrite, and both close once both inputs have ended.
//   - When one closes cleanly the other is closed. When one fails the other is
//     aborted with its cause, so that a cut stream does not pass for a whole one.
//   - At shutdown they go on until both directions have ended. If the deadline comes
//     first, or nothing passes for [WithCloseTimeout], they are reset and Shutdown says so.
//
// On Linux, epoll and OIO splice large transfers, so that the bytes stay in the kernel.
// They do so while no handler takes the source's input or encodes the destination's output.
//
// Any goroutine may call Join. It fails if bytes have already reached the tail of
// either pipeline, since those are lost. So join in a channel's initializer, or pause
// it until then. After an error the channels are the caller's to close.
func Join(a, b *Channel) error {
	switch {
	case a == nil || b == nil:
		return errors.New("gyre: Join: a channel is nil")
	case a == b:
		return errors.New("gyre: Join: a channel cannot be joined to itself")
	case a.datagrams() || b.datagrams():
		return fmt.Errorf("gyre: Join takes streams, not datagram channels: %w", errors.ErrUnsupported)
	}
	first, second := &joint{ch: a}, &joint{ch: b}
	first.other, second.other = second, first
	if err := first.claim(); err != nil {
		return err
	}
	if err := second.claim(); err != nil {
		a.life.word.And(^lifeJoined)
		return err
	}
	first.install()
	second.install()
	return nil
}

var errJoinedLate = errors.New("gyre: Join: a channel has already dropped input that no handler took: pause it until it is joined")

// A joint is the handler at the tail of a joined channel, and belongs to that channel's
// loop. The other joint may be on another loop, so it only reads ch and calls resync.
type joint struct {
	ch      *Channel
	other   *joint
	context *Context // nil until it is in the pipeline
	splice  splicing

	forwarded               int64 // how many messages it has written to the other channel
	inputEnded, outputEnded bool
	silence                 *Timeout // nil before shutdown
	trafficBefore           int64    // the traffic when silence was last reset
}

// claim marks the channel as joined, or fails if it is closed or joined already.
func (j *joint) claim() error {
	if !j.ch.Active() {
		return fmt.Errorf("gyre: Join: %w", closedError(j.ch.Err()))
	}
	if j.ch.life.has(lifeUntaken) {
		return errJoinedLate
	}
	claimed := j.ch.life.note(lifeJoined)
	if !claimed {
		return errors.New("gyre: Join: a channel is joined already")
	}
	return nil
}

func (j *joint) install() {
	// Adding fails only if the channel has closed meanwhile. The callback below then ends
	// the other channel.
	_ = j.ch.pipeline.Add(j)
	j.ch.Closed().OnComplete(func(_ struct{}, cause error) { j.endOther(cause) })
}

// endOther closes the other channel in the way that this one has closed.
func (j *joint) endOther(cause error) {
	other := j.other.ch
	if cause == nil {
		other.Close()
		return
	}
	other.Flush()
	other.Abort(cause)
}

// joint returns the handler that joins the channel to another, or nil.
func (p *Pipeline) joint() *joint {
	if p.last == nil {
		return nil
	}
	j, _ := p.last.handler.(*joint)
	return j
}

// lastOfUser returns the last of the program's own handlers, which is where Add appends. A
// joint must stay at the tail, since it passes no input on.
func (p *Pipeline) lastOfUser() *Context {
	if p.joint() != nil {
		return p.last.prev
	}
	return p.last
}

func (j *joint) OnAdded(c *Context) {
	j.context, j.outputEnded = c, j.ch.life.sealed()
	if j.ch.life.has(lifeUntaken) { // It happened while another goroutine was in Join.
		j.ch.Abort(errJoinedLate)
	} else if j.ch.InputEnded() {
		j.endInput()
	}
	j.other.resync() // The other joint may have paused before this one could hear OnWritability.
}

func (j *joint) OnRead(_ *Context, msg any) {
	if in, ok := msg.(*Buffer); ok {
		j.splice.noteRead(j, in.Len())
	}
	j.forward(msg)
}

func (j *joint) forward(msg any) {
	// A write is refused only if the other channel's output has ended. That channel is then
	// not writable, so this one stops reading, and ends when the other does.
	_ = j.other.ch.Write(msg)
	j.forwarded++
	if !j.other.ch.Writable() {
		j.context.setPaused(true)
	}
}

func (j *joint) OnWritability(_ *Context, writable bool) {
	if writable {
		j.other.resync()
	}
}

// resync ends the joint's pause if the other channel has room. Any goroutine may call it.
func (j *joint) resync() {
	j.ch.onLoop(func() {
		if j.context != nil && j.other.ch.Writable() {
			j.context.setPaused(false)
		}
	})
}

func (j *joint) OnEOF(c *Context) {
	j.endInput()
	c.FireEOF()
}

func (j *joint) endInput() {
	j.inputEnded = true
	j.syncHold()
	j.other.ch.CloseWrite()
}

func (j *joint) OnCloseWrite(c *Context) {
	j.outputEnded = true
	c.CloseWrite()
	j.syncHold()
}

// syncHold keeps the peer's FIN and a shutdown from closing the channel while
// either direction goes on.
func (j *joint) syncHold() {
	over := j.inputEnded && j.outputEnded
	j.context.SetHeld(!over && (j.inputEnded || j.silence != nil))
}

// OnShutdown lets the connection go on. A pause in an answer looks just like an idle
// connection, so silence never ends it cleanly: it only runs out of time.
func (j *joint) OnShutdown(c *Context) {
	if j.silence == nil {
		j.silence = c.NewAnswerTimeout(j.checkSilence)
		j.syncHold()
		j.awaitTraffic()
	}
}

// traffic returns a number that grows whenever anything passes in either direction.
func (j *joint) traffic() int64 {
	written, _ := j.ch.sender.positions(j.ch)
	return written + j.forwarded
}

func (j *joint) awaitTraffic() {
	j.trafficBefore = j.traffic()
	j.silence.Reset(j.ch.config().closeTimeout)
}

func (j *joint) checkSilence() {
	if j.traffic() != j.trafficBefore || j.other.ch.Backlog() > 0 {
		j.awaitTraffic()
		return
	}
	j.ch.giveUp(j.ch.opError("read", fmt.Errorf("%w: a joined connection stayed open and silent during shutdown", ErrStalled)))
}
