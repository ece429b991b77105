package core

import (
	"io"
	"sync"
)

const (
	// maxHeldDatagrams bounds, in bytes, the datagrams kept for a paused channel.
	maxHeldDatagrams = 1 << 20
	// maxAnswerGuess bounds the first chunk, which is sized to the read so that
	// the answers to pipelined requests need not be moved to a larger one.
	maxAnswerGuess = 4 << 10
)

type inputStage uint8

const (
	inputOpen  inputStage = iota
	inputEnded            // by FIN or an error that the handlers have yet to hear of
	inputEOFDelivered
)

type batchStage uint8

const (
	batchNone batchStage = iota
	batchOpen            // OnReadComplete is owed
	batchEnding
)

type inputState struct {
	stage    inputStage
	started  bool // the handlers are active
	reading  bool // what the endpoint was last told
	batch    batchStage
	resumed  bool // OnResume is owed
	eofTaken bool // the pipeline's tail has seen EOF, which a handler may originate
}

// link keeps the transport's methods off Channel.
type link Channel

func (k *link) channel() *Channel { return (*Channel)(k) }

// Datagrams implements [Link].
func (k *link) Datagrams() bool { return k.config.datagrams }

// SocketOptions implements [Link].
func (k *link) SocketOptions() SocketOptions { return k.config.socket }

// Received implements [Link].
func (k *link) Received(p []byte) { k.channel().receive(payload{bytes: p}, len(p)) }

// BatchEnded implements [Link].
func (k *link) BatchEnded() {
	if ch := k.channel(); ch.service.attended {
		ch.endBatch()
		ch.serve()
	}
}

// openBatch covers messages that a handler fires of its own accord, such as a
// decoder's last frame.
func (ch *Channel) openBatch() {
	if ch.input.batch == batchNone {
		ch.input.batch = batchOpen
		ch.notify()
	}
}

func (ch *Channel) endBatch() {
	if ch.input.batch == batchOpen {
		ch.input.batch = batchEnding
		ch.pipeline.broadcast(onReadComplete)
		ch.input.batch = batchNone
	}
}

// ReadFailed implements [Link].
func (k *link) ReadFailed(err error) {
	ch := k.channel()
	switch {
	case ch.phase >= phaseClosed || ch.input.stage != inputOpen:
	case ch.config.datagrams:
		ch.raise(datagramError{ch.opError("read", err)})
	default:
		if err != io.EOF {
			ch.extras().readErr = ch.opError("read", err)
		}
		ch.input.stage = inputEnded
		ch.notify()
	}
}

func (ch *Channel) receive(p payload, size int) {
	ch.loop.counters.bytesRead.Add(int64(size))
	switch {
	case ch.phase != phaseOpen:
		ch.extras().watch.heardInput = true
	case ch.holdsInput() || !ch.wantsInput():
		ch.holdInput(p)
	default:
		ch.service.attended = true
		ch.loop.scratch.answerSize = min(size+1, maxAnswerGuess)
		ch.deliver(p)
		ch.loop.scratch.answerSize = 0
	}
}

func (ch *Channel) deliver(p payload) {
	ch.input.batch = batchOpen
	if datagram, ok := p.msg.(*Datagram); ok {
		ch.deliverDatagram(datagram)
	} else {
		ch.pipeline.fireBytes(nil, p.bytes)
	}
}

// wantsInput is false from a resume until the handlers have heard of it, since
// what they hold comes first.
func (ch *Channel) wantsInput() bool {
	return !ch.Paused() && !ch.input.resumed || ch.extra != nil && ch.extra.demands > 0
}

func (ch *Channel) holdsInput() bool { return ch.extra != nil && len(ch.extra.held) > 0 }

// holdInput keeps what was on its way when reading stopped.
func (ch *Channel) holdInput(p payload) {
	extra := ch.extras()
	if !ch.config.datagrams || extra.heldBytes < maxHeldDatagrams {
		kept := p.keep()
		extra.held = append(extra.held, kept)
		extra.heldBytes += int(kept.size)
	}
	ch.syncReading()
}

func (ch *Channel) syncReading() {
	in := &ch.input
	if !in.started || ch.phase >= phaseClosed {
		return
	}
	// A closing stream reads to discard, or it could not see the peer's FIN.
	want := ch.phase == phaseClosing && !ch.config.datagrams ||
		ch.phase == phaseOpen && ch.wantsInput() && !ch.holdsInput()
	if want = want && in.stage == inputOpen; want != in.reading {
		in.reading = want
		ch.endpoint.SetReading(want)
	}
}

// resumeInput delivers what waited for a pause to end, oldest first: the
// handlers' frames, then held input, then the end of the input.
func (ch *Channel) resumeInput() {
	in := &ch.input
	resumed := in.resumed && !ch.Paused()
	if in.resumed = false; resumed {
		ch.pipeline.resume()
	}
	for ch.phase == phaseOpen && ch.holdsInput() && ch.wantsInput() {
		extra := ch.extra
		next := extra.held[0]
		if extra.held[0], extra.held = (parcel{}), extra.held[1:]; len(extra.held) == 0 {
			extra.held = nil
		}
		extra.heldBytes -= int(next.size)
		ch.deliver(next.payload())
		next.release()
	}
	ch.endBatch()
	if ch.phase != phaseOpen || in.stage != inputEnded || ch.holdsInput() || !ch.wantsInput() {
		return
	}
	if err := ch.readError(); err != nil {
		ch.breakOff(err)
		return
	}
	in.stage = inputEOFDelivered
	ch.pipeline.fireEOF(nil)
	ch.endBatch()
}

func (ch *Channel) readError() error {
	if ch.extra == nil {
		return nil
	}
	return ch.extra.readErr
}

// Pause stops reading until resume is called, from any goroutine. Pauses are
// counted, so those of different handlers do not disturb each other, and
// calling resume again does nothing. It works in an initializer.
//
// Nothing is lost meanwhile: the kernel holds the peer back, and its FIN waits.
func (ch *Channel) Pause() (resume func()) {
	ch.pauses.Add(1)
	if ch.loop.InEventLoop() {
		ch.syncReading()
	} else {
		ch.loop.post(followUp(ch.syncReading))
	}
	return sync.OnceFunc(func() {
		// Counted down on the loop, so that no input slips in ahead of OnResume.
		ch.notifyFromAnywhere(func() {
			if ch.pauses.Add(-1) == 0 {
				ch.input.resumed = true
			}
		})
	})
}

// Paused reports whether handlers should hold inbound messages back: the
// channel is paused, is over its read limit, or is closing. [ResumeHandler]
// hears when that ends.
func (ch *Channel) Paused() bool {
	return ch.pauses.Load() > 0 || ch.flags.Load()&(flagThrottled|flagClosing) != 0
}

// OverReadLimit reports whether the channel has stopped reading because of its
// backlog; see [WithReadLimit]. Work that adds to the backlog should wait too.
func (ch *Channel) OverReadLimit() bool { return ch.flags.Load()&flagThrottled != 0 }

// KeepReading has the socket read in spite of pauses, until stop is called on
// the loop. It is for a handshake, which must finish whatever later handlers
// want. [Channel.Paused] is unaffected, so the handler should pass nothing on.
func (c *Context) KeepReading() (stop func()) {
	c.mustBeOnLoop("KeepReading")
	ch := c.ch
	ch.extras().demands++
	ch.notify()
	return c.once("KeepReading", func() {
		ch.extra.demands--
		ch.syncReading()
	})
}
