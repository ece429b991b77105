package core

import (
	"errors"
	"sync"
)

// Close closes the channel without losing what was written: it passes through
// the pipeline, sends the backlog and FIN, and discards input until the peer
// has acknowledged the output or sent its own FIN. Later writes fail.
//
// Close does not wait; it returns the future of [Channel.Closed].
func (ch *Channel) Close() *Future[struct{}] {
	ch.seal()
	ch.inOrder(func() { ch.requestClose(nil) })
	return ch.Closed()
}

// CloseWrite passes through the pipeline, and sends FIN after the backlog.
// Reading goes on, and later writes fail. The channel closes by itself once the
// peer's FIN has arrived too and no hold is left. On a datagram channel it only
// ends the writes.
func (ch *Channel) CloseWrite() {
	ch.seal()
	ch.inOrder(func() { ch.travel(nil, signal{kind: signalCloseWrite}) })
}

// Abort closes the channel at once, drops its backlog and resets the
// connection. The close future fails with cause, or with [ErrAborted] if nil.
func (ch *Channel) Abort(cause error) {
	if cause == nil {
		cause = ErrAborted
	}
	if ch.Active() {
		ch.setCause(cause) // first, for the writers that sealing wakes
	}
	ch.seal()
	ch.inOrder(func() { ch.terminate(cause, true) })
}

// Closed returns the future that completes after the channel's handlers have
// heard that it is inactive. Its error is that of [Channel.Err].
func (ch *Channel) Closed() *Future[struct{}] {
	ch.loop.mu.Lock()
	shared := ch.sharedLocked()
	if shared.closed == nil {
		shared.closed = &Future[struct{}]{loop: ch.loop}
	}
	future, cause, finished := shared.closed, shared.cause, ch.flags.Load()&flagFinished != 0
	ch.loop.mu.Unlock()
	if finished {
		future.fail(cause)
	}
	return future
}

// Err returns why the channel closed or is closing: an I/O error, a handler's
// panic or unhandled error, a limit, or an abort. It is nil after a clean close.
func (ch *Channel) Err() error {
	ch.loop.mu.Lock()
	defer ch.loop.mu.Unlock()
	if ch.shared == nil {
		return nil
	}
	return ch.shared.cause
}

// setCause keeps the first cause. Any goroutine may call it.
func (ch *Channel) setCause(cause error) {
	if cause == nil {
		return
	}
	ch.loop.mu.Lock()
	defer ch.loop.mu.Unlock()
	if shared := ch.sharedLocked(); shared.cause == nil && ch.flags.Load()&flagFinished == 0 {
		shared.cause = cause
	}
}

// Hold makes a close that is caused by the peer's FIN or by shutdown wait until
// release is called, from any goroutine. Take one while an answer is owed. Holds
// are counted, and calling release again does nothing.
func (ch *Channel) Hold() (release func()) {
	ch.holds.Add(1)
	return sync.OnceFunc(func() { ch.notifyFromAnywhere(func() { ch.holds.Add(-1) }) })
}

// announceShutdown tells the pipeline, and calls done when no hold is left.
func (ch *Channel) announceShutdown(done func()) {
	if ch.phase != phaseOpen {
		done()
		return
	}
	ch.extras().onUnheld, ch.extra.toldShutdown = done, true
	ch.pipeline.broadcast(onShutdown)
	ch.notify()
}

func (ch *Channel) closeForShutdown(done func()) {
	if ch.phase == phaseFinished {
		done()
		return
	}
	ch.extras().onFinished = done
	ch.output.closeWanted = true
	ch.notify()
}

// reachEOF is what the tail does with the end of the input.
func (ch *Channel) reachEOF() {
	ch.input.eofTaken = true
	ch.output.closeWanted = ch.output.closeWanted || !ch.config.halfClose
	ch.notify()
}

func (ch *Channel) closeIfWanted() {
	if ch.phase == phaseOpen && ch.input.eofTaken && ch.writeError() != nil {
		ch.breakOff(ch.writeError()) // no hold's answer could be sent
	}
	if ch.phase != phaseOpen || ch.holds.Load() > 0 {
		return
	}
	ch.reportUnheld()
	// Input that has left the kernel and waits only on the backlog is answered first.
	if ch.OverReadLimit() {
		return
	}
	inputDone := ch.input.eofTaken || ch.input.stage == inputEOFDelivered && ch.wantsInput()
	if !ch.output.closeRequested && (ch.output.closeWanted || inputDone && ch.output.stage == outputEnded) {
		ch.catchUp()
		ch.requestClose(nil)
	}
}

func (ch *Channel) writeError() error {
	if ch.extra == nil {
		return nil
	}
	return ch.extra.writeErr
}

func (ch *Channel) reportUnheld() {
	if extra := ch.extra; extra != nil && extra.onUnheld != nil {
		extra.onUnheld()
		extra.onUnheld = nil
	}
}

func (ch *Channel) requestClose(origin *Context) {
	if ch.phase == phaseOpen {
		ch.output.closeRequested = true
		ch.notify()
		ch.travel(origin, signal{kind: signalClose})
	}
}

// fail closes the channel for a panic or an unhandled error. What was written
// before is still sent, but no handler can defer this close.
func (ch *Channel) fail(cause error) {
	if extra := ch.extras(); !extra.failed {
		extra.failed = true
		ch.logFailure("gyre: closing a channel after a handler's panic or unhandled error", cause)
	}
	ch.beginClosing(cause)
}

func (ch *Channel) beginClosing(cause error) {
	ch.setCause(cause)
	if ch.phase != phaseOpen {
		return
	}
	ch.phase = phaseClosing
	ch.flags.Or(flagClosing)
	ch.reportUnheld()
	ch.beginEndingOutput()
}

func (ch *Channel) beginEndingOutput() {
	ch.output.stage = max(ch.output.stage, outputEnding)
	ch.seal()
	ch.notify()
}

// advanceClosing takes the steps that wait for the backlog to have been sent.
func (ch *Channel) advanceClosing() {
	closing := ch.phase == phaseClosing
	switch {
	case ch.phase >= phaseClosed:
	case refused(ch.backlog.Load()): // a FIN would pass the cut stream off as whole
	case closing && ch.writeError() != nil:
		ch.breakOff(ch.writeError())
	case closing && ch.readError() != nil:
		ch.breakOff(ch.readError())
	case ch.out.first != nil:
	case closing && (ch.input.stage != inputOpen || ch.config.datagrams):
		// With no input left unread, the kernel finishes the sending by itself.
		ch.terminate(nil, false)
	case ch.output.stage == outputEnding:
		ch.output.stage = outputEnded
		ch.notify()
		if ch.config.datagrams {
			return
		}
		if err := ch.endpoint.CloseWrite(); err != nil {
			ch.breakOff(ch.opError("close", err))
		}
	}
}

// breakOff ends a channel whose stream can no longer be whole, and has the
// pipeline hear why.
func (ch *Channel) breakOff(cause error) {
	if ch.phase < phaseClosed {
		ch.terminate(cause, true)
		ch.raise(cause)
	}
}

// terminate closes the socket. It runs no handler; finish does that.
func (ch *Channel) terminate(cause error, reset bool) {
	if ch.phase >= phaseClosed {
		return
	}
	ch.phase, ch.output.stage = phaseClosed, outputEnded
	ch.setCause(cause)
	ch.flags.Or(flagClosing | flagClosed)
	ch.seal()
	ch.releaseBacklog()
	if err := ch.endpoint.Close(reset); err != nil {
		ch.setCause(ch.opError("close", err))
	}
	// The kernel may still hold these, so they go to the collector, not a pool.
	ch.out.first, ch.out.last = nil, nil
	ch.service.attended = false // a closed endpoint need not end its batch
	ch.notify()
}

// finish ends a closed channel: futures, handlers, timers, and last the close
// future.
func (ch *Channel) finish() {
	ch.phase = phaseFinished
	defer ch.depart() // even if a handler ends the goroutine
	ch.failMarks()
	ch.catchUp() // fails the writes that were still on their way
	ch.deliverErrors()
	ch.pipeline.tearDown()
}

func (ch *Channel) depart() {
	extra := ch.extra
	for extra != nil && extra.timers != nil {
		timer := extra.timers
		timer.Cancel()
		timer.discard()
	}

	var future *Future[struct{}]
	var cause, lost error
	ch.loop.mu.Lock()
	ch.flags.Or(flagFinished)
	if ch.shared != nil {
		future, cause = ch.shared.closed, ch.shared.cause
	}
	ch.loop.mu.Unlock()
	if errors.Is(cause, ErrStalled) {
		lost = cause
	}
	ch.loop.counters.channels.Add(-1)
	ch.loop.group.withdraw(ch, lost)
	if future != nil {
		future.fail(cause)
	}
	ch.reportUnheld()
	if extra != nil {
		extra.held = nil
		if extra.onFinished != nil {
			extra.onFinished()
		}
	}
	ch.loop.vacate()
}

func (ch *Channel) failMarks() {
	if ch.extra == nil {
		return
	}
	ch.completeMarks()
	for _, unsent := range ch.extra.marks {
		ch.unposted -= unsent.cost
		unsent.future.fail(ch.refusal())
	}
	ch.extra.marks = nil
}
