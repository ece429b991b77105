package core

// This file owns a channel's state, its holds and the cause of its end. It applies the
// table in lifetable.go, and carries out the table's actions on the other parts. Any
// goroutine may read the state and set the request bits, but only the loop fires events.

import (
	"cmp"
	"errors"
	"sync/atomic"
	"syscall"
)

// lifecycle keeps the state and its flags in one word, so that each question about them
// takes one atomic load.
type lifecycle struct {
	word  atomic.Uint32
	holds atomic.Int32
}

const (
	// The low byte of the word is the lifeState. These bits are derived from it; see bits.
	lifeNotLive uint32 = 1 << (8 + iota)
	lifeNoNewWrites
	lifeHeadShut
	lifeClosed
	lifeStateBits = lifeClosed<<1 - 1
)

const (
	// These bits are requests. Any goroutine may set them, before the loop can act on them.
	lifeSealed      = lifeClosed << (iota + 1) // Channel.Write, Channel.Send and broadcasts refuse new messages
	lifeCloseQueued                            // a Close waits in the mailbox
	lifeEndQueued                              // a Close or a CloseWrite waits in the mailbox
	lifeCloseGated                             // a Close has had to wait in a gate
	lifeDoomed                                 // an abort is on its way

	// These bits record what has happened.
	lifeCrashed  // a panic or an unhandled error has been logged
	lifeDeparted // the channel has ended, so its cause can no longer change
	lifeParent   // it has opened a child
	lifeJoined   // Join has claimed it, which only a Join that fails undoes
	lifeMember   // it has been added to a ChannelSet
	lifeEvicted  // a budget has chosen it
	lifeCut      // accepted output has been lost, so it ends with a reset in place of FIN
	lifeUntaken  // bytes have reached the tail, where they were dropped
	lifeExcused  // the peer has all the output that matters, so a reset would lose nothing

	lifeStopsInput = lifeNotLive | lifeCloseQueued | lifeDoomed
)

// Few channels need these, so they are kept as attributes.
var (
	causeKey      = NewKey[error]("why the channel closes")
	writeErrorKey = NewKey[error]("why the output broke before the input ended")
	closedKey     = NewKey[*Future[struct{}]]("the close future")
)

// bits returns the state as the lifecycle's word stores it.
func (s lifeState) bits() uint32 {
	word := uint32(s.stage) | uint32(s.output)<<4
	if !s.live() {
		word |= lifeNotLive
	}
	if !s.takesNewWrites() {
		word |= lifeNoNewWrites
	}
	if s.output > outputSealed {
		word |= lifeHeadShut
	}
	if s.stage >= stageClosed {
		word |= lifeClosed
	}
	return word
}

func (l *lifecycle) state() lifeState {
	word := l.word.Load()
	return lifeState{stage(word & 0xF), outputStage(word >> 4 & 0xF)}
}

func (l *lifecycle) has(bits uint32) bool { return l.word.Load()&bits != 0 }

// note sets a bit, and reports whether it was clear.
func (l *lifecycle) note(bit uint32) (first bool) { return l.word.Or(bit)&bit == 0 }

func (l *lifecycle) live() bool   { return !l.has(lifeNotLive) }
func (l *lifecycle) closed() bool { return l.has(lifeClosed) }
func (l *lifecycle) doomed() bool { return l.has(lifeDoomed) }
func (l *lifecycle) sealed() bool { return l.has(lifeSealed) }
func (l *lifecycle) held() bool   { return l.holds.Load() > 0 }

// stopsInput reports whether no handler may be given input now.
func (l *lifecycle) stopsInput() bool { return l.has(lifeStopsInput) }

// deliversFreely reports whether every handler may be given input now.
func (l *lifecycle) deliversFreely() bool { return !l.has(lifeStopsInput | lifeCloseGated) }

// closeQueued reports whether input has stopped only because a Close waits in the mailbox.
// A handler may defer that close, so the input must be kept and not dropped.
func (l *lifecycle) closeQueued() bool { return l.word.Load()&lifeStopsInput == lifeCloseQueued }

// takesNewWrites reports whether a handler may start a new message.
func (l *lifecycle) takesNewWrites() bool { return !l.has(lifeNoNewWrites | lifeDoomed) }

// headOpen reports whether the send queue takes what comes through the pipeline.
func (l *lifecycle) headOpen() bool { return !l.has(lifeHeadShut | lifeDoomed) }

// ending reports whether the channel or its output is on its way to being closed.
func (l *lifecycle) ending() bool {
	s := l.state()
	return s.stage != stageOpen || s.output == outputSealed || s.output == outputEnding
}

// seal makes Channel.Write fail from now on. It takes the mailbox's lock to wake a waiting
// writer. So when it returns, every write that was accepted is in the mailbox or further
// on.
func (l *lifecycle) seal(ch *Channel) {
	if l.word.Load()&(lifeMember|lifeSealed|lifeClosed|lifeDoomed) == lifeMember {
		ch.loop.broadcasts.keepOwed(ch)
	}
	l.word.Or(lifeSealed)
	ch.mail.wakeWriter(ch)
}

// queueClose notes that a Close or a CloseWrite is about to be put in the mailbox.
func (l *lifecycle) queueClose(ch *Channel, kind signalKind) {
	if kind == signalClose {
		l.word.Or(lifeCloseQueued)
	}
	l.word.Or(lifeEndQueued)
	l.seal(ch)
}

func (l *lifecycle) unqueueClose(kind signalKind) {
	if kind == signalClose {
		l.word.And(^lifeCloseQueued)
	}
	if !l.has(lifeCloseQueued) {
		l.word.And(^lifeEndQueued)
	}
}

// gateClose notes that a Close or a CloseWrite waits in a gate.
func (l *lifecycle) gateClose(ch *Channel, kind signalKind) {
	if kind == signalClose {
		l.word.Or(lifeCloseGated)
	}
	l.seal(ch)
}

// doom stops all input and writes, ahead of an abort that the loop will carry out. It
// reports whether this was the first call.
func (l *lifecycle) doom(ch *Channel, cause error) bool {
	l.setCause(ch, cause) // This comes first, so that the writers that seal wakes find the cause.
	first := l.note(lifeDoomed)
	l.seal(ch)
	return first
}

func (l *lifecycle) isMember() bool { return l.has(lifeMember) }

// setCause records why the channel closes, unless it has a cause already.
func (l *lifecycle) setCause(ch *Channel, cause error) {
	if cause != nil && !l.has(lifeDeparted) {
		_ = causeKey.setOnce(ch, cause)
	}
}

func (l *lifecycle) cause(ch *Channel) error {
	cause, _ := causeKey.own(ch)
	return cause
}

// refusal returns the error for a write that comes after the output has ended.
func (l *lifecycle) refusal(ch *Channel) error {
	return ch.opError("write", closedError(cmp.Or(l.cause(ch), l.writeError(ch))))
}

func (l *lifecycle) writeError(ch *Channel) error {
	err, _ := writeErrorKey.own(ch)
	return err
}

func (l *lifecycle) closeFuture(ch *Channel) *Future[struct{}] {
	future, ok := closedKey.own(ch)
	if !ok {
		future = closedKey.setOnce(ch, &Future[struct{}]{loop: ch.loop})
	}
	if l.has(lifeDeparted) {
		future.fail(l.cause(ch))
	}
	return future
}

func (l *lifecycle) hold(ch *Channel) {
	holds := l.holds.Add(1)
	if holds == 1 {
		ch.loop.group.drain.noteHolds(ch)
	}
}

// release ends a hold. It runs on the loop, so that whatever the holder wrote before comes
// ahead of the close.
func (l *lifecycle) release(ch *Channel) {
	l.holds.Add(-1)
	ch.loop.group.drain.noteHolds(ch)
	if l.state() != (lifeState{}) {
		ch.service.notify(ch)
	}
}

// fire applies an event to the channel. The state changes before any action is taken, so an
// action may fire the next event. Of the actions, only doAskPipeline runs handlers.
func (l *lifecycle) fire(ch *Channel, event lifeEvent, cause error) {
	from := l.state()
	t := lifeTable[from.stage][from.output][event]
	if t.next == from {
		return
	}
	if t.next.output > outputSealed {
		ch.sender.clearDesk(ch) // The desk would go on taking writes, since it checked only at the start.
	}
	// The error of a write that found the peer gone is kept aside, and becomes the cause only
	// if the channel ends for no other reason.
	if cause == nil && t.actions&doTellCause != 0 {
		cause = l.writeError(ch)
	}
	if t.actions&doDropOutput != 0 {
		_ = writeErrorKey.setOnce(ch, cause)
	} else {
		l.setCause(ch, cause)
	}
	l.word.Add(t.next.bits() - from.bits()) // Only the loop changes these bits, so the others stay as they are.
	if !t.next.live() {
		ch.loop.group.drain.noteHolds(ch)
	}
	l.act(ch, t.actions, cause)
	if t.next.stage != stageFinished {
		ch.service.notify(ch)
	}
}

// socketFailed fires the event that an error from a stream's socket stands for.
func (l *lifecycle) socketFailed(ch *Channel, err error) {
	if l.has(lifeExcused) && ch.in.finished() && (errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.ENOTCONN)) {
		l.fire(ch, resetHarmlessly, nil)
	} else {
		l.fire(ch, broke, err)
	}
}

// act carries out the actions of a transition.
func (l *lifecycle) act(ch *Channel, do actions, cause error) {
	if do&doSeal != 0 {
		l.seal(ch)
	}
	if do&doDropOutput != 0 {
		ch.sender.dropOutput(ch)
		ch.after(ch.config().closeTimeout, func() { l.fire(ch, broke, cause) })
	}
	if do&doSendFIN != 0 && !ch.datagrams() && !l.has(lifeCut) {
		if err := ch.endpoint.CloseWrite(); err != nil {
			l.socketFailed(ch, ch.opError("close", err))
		}
	}
	if do&(doCloseSocket|doResetSocket) != 0 {
		if err := ch.endpoint.Close(do&doResetSocket != 0 || l.has(lifeCut)); err != nil {
			l.setCause(ch, ch.opError("close", err))
		}
		ch.sender.dropOutput(ch)
		ch.loop.desk.leave(ch) // A closed endpoint need not end its batch.
	}
	if do&doTellCause != 0 {
		ch.in.raise(ch, cause)
	}
	if do&doAskPipeline != 0 {
		ch.out.askClose(ch, nil, signalClose)
	}
}

// advanceBeforeSending is a step of serving the channel. It fires the events that may run
// handlers, and so may add to the output.
func (l *lifecycle) advanceBeforeSending(ch *Channel) {
	if ch.in.exhausted(ch) {
		l.fire(ch, inputFinished, nil)
	}
	if l.state().output == outputEnded && ch.in.exhausted(ch) {
		l.fire(ch, closeFellDue, nil)
	}
	// While input is stopped for our own reasons, handlers may still hold requests back. Those
	// are answered before the close.
	if !l.held() && !ch.in.stoppedBy(stopReadLimit|stopShare|stopResuming) && ch.family().empty() {
		l.fire(ch, holdsEnded, nil)
	}
	if l.state().stage == stageFailing {
		l.fire(ch, explanationBegan, nil)
		defer l.fire(ch, explanationEnded, nil)
		ch.in.deliverErrors(ch)
	}
}

// advanceAfterSending is a step of serving the channel. It fires the events that wait for
// output to have been sent.
func (l *lifecycle) advanceAfterSending(ch *Channel) {
	if l.doomed() {
		return // After a FIN the peer would take a stream that was cut short for a whole one.
	}
	if l.state().output == outputSealed && ch.mail.empty() && !ch.out.awaitsGates() {
		ch.out.giveUpHeld(ch)
		l.fire(ch, pipelineEmptied, nil)
	}
	if err := ch.in.readError(); err != nil && l.state().stage == stageClosing {
		l.socketFailed(ch, err)
	}
	if !ch.sender.queueEmpty() {
		return
	}
	// Only further input could turn a close into a reset. If none can come, the socket can
	// be closed now, and the kernel finishes sending by itself. A stream that was cut is to be
	// reset, and first waits for the peer to acknowledge what did go out.
	if ch.in.socketEnded() && !l.has(lifeCut) || ch.datagrams() || ch.child() != nil {
		l.fire(ch, peerSatisfied, nil)
	}
	l.fire(ch, queueEmptied, nil)
}

// finish ends a channel whose socket has closed. It fails the operations that still wait,
// tells and removes the handlers, and then calls depart.
func (l *lifecycle) finish(ch *Channel) {
	l.fire(ch, handlersLeaving, nil)
	defer l.depart(ch) // This must run even if a handler ends the goroutine.
	ch.mail.drain(ch)
	ch.leaveSets()
	ch.in.deliverErrors(ch)
	ch.pipeline.tearDown()
}

// depart frees what the channel still holds, takes it off its loop, and completes its close future.
func (l *lifecycle) depart(ch *Channel) {
	ch.cancelTimers()
	ch.in.discard(ch)
	ch.out.forgetKept(ch)
	ch.meter.post(ch)
	for _, w := range ch.endWatchers() {
		w.channelEnded(ch)
	}
	l.word.Or(lifeDeparted)
	cause := l.cause(ch)
	ch.loop.roster.remove(ch)
	if future, ok := closedKey.own(ch); ok {
		future.fail(cause)
	}
	if k := ch.child(); k != nil {
		k.depart(cause)
	} else {
		ch.loop.tenancy.vacate(ch.loop)
	}
}
