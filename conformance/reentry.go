package conformance

// This file owns the cases in which a handler's call leads back to that handler.

import (
	"net"
	"runtime"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
)

func reentryRules() []rule {
	return []rule{
		must("A write takes its bytes before any handler runs, and `OnWrite` is never entered in the middle of its own call. So a handler can both encode and answer with one buffer.",
			by("EncodesAndAnswers", encodesAndAnswers).varied(), by("EncoderWritesToChannel", encoderWritesToChannel).varied()),
		must("No chain of callbacks recurses without bound. A failed encode reaches `OnError` after the handler that wrote has returned, and an `OnError` whose own write fails closes the channel.",
			by("EncodeErrorComesLater", encodeErrorComesLater), by("OnErrorWriteFails", onErrorWriteFails).varied(),
			by("FlushInFlush", flushInFlush), by("CallbackChain", callbackChain)),
		must("A write or close that is made on the channel from inside an encoder waits behind that message and those already queued. What a handler has buffered is sent before it leaves, before a close from further on, and before a protocol's last message.",
			by("EncoderWaitsItsTurn", encoderWaitsItsTurn).varied(), by("WriteInFlush", writeInFlush), by("CloseInLastFlush", closeInLastFlush), by("RemovedInsideWrite", removedInsideWrite),
			by("CloseFlushesBehind", closeFlushesBehind).varied(), by("EndWrites", endWritesPassesAccepted).varied()),
	}
}

// framer frames writes in one buffer, and answers each read with it too.
type framer struct {
	frame        []byte
	beforeAnswer func(ch *core.Channel)
	write        func(c *core.Context, frame []byte)
}

func (f *framer) OnWrite(c *core.Context, msg any) error {
	f.send(c, "TEXT ", msg)
	return nil
}

func (f *framer) OnRead(c *core.Context, msg any) {
	f.beforeAnswer(c.Channel())
	f.send(c, "PONG ", msg)
}

func (f *framer) send(c *core.Context, kind string, msg any) {
	f.frame = append(append(f.frame[:0], kind...), msg.(*core.Buffer).Bytes()...)
	f.write(c, f.frame)
}

func encodesAndAnswers(x *trial) {
	g := x.group()
	for _, write := range []func(c *core.Context, frame []byte){
		func(c *core.Context, frame []byte) { c.WriteBytes(frame) },
		func(c *core.Context, frame []byte) { c.WriteBytes(frame[:2], frame[2:]) },
		func(c *core.Context, frame []byte) { c.Write(core.NewBuffer(frame)) },
		func(c *core.Context, frame []byte) { c.Send(frame) },
	} {
		_, far := x.accept(g, with(&framer{write: write, beforeAnswer: func(ch *core.Channel) {
			<-x.spawn(func() { assert.NoError(x, ch.Write("news")) })
		}}))
		far.say("ping")
		far.hear("TEXT newsPONG ping")
	}
}

func encoderWritesToChannel(x *trial) {
	encoding := false
	near, far := x.accept(x.group(), with(writeHook(func(c *core.Context, msg any) error {
		assert.False(x, encoding, "expected no OnWrite inside OnWrite")
		encoding = true
		text := msg.(*core.Buffer).String()
		c.Write("<")
		if text == "first" {
			assert.NoError(x, c.Channel().Write("second"))
			c.Channel().Close()
		}
		c.Write(text + ">")
		encoding = false
		return nil
	})))
	near.write("first")
	far.hear("<first><second>")
	far.expectEOF()
}

func encoderWaitsItsTurn(x *trial) {
	near, far := x.accept(x.group(), with(writeHook(func(c *core.Context, msg any) error {
		text := msg.(*core.Buffer).String()
		if text == "1" {
			assert.NoError(x, c.Channel().Write("3"))
			c.Close()
		}
		c.Write(text)
		return nil
	})))
	release := x.block(near.ch.Loop())
	near.write("1")
	near.write("2")
	release()
	far.hear("123")
	far.expectEOF()
}

// flushHook keeps writes until a flush. It calls act after the first flush that passes any on.
type flushHook struct {
	hoarder
	act func(c *core.Context)
}

func (h *flushHook) OnFlush(c *core.Context) {
	act, emits := h.act, len(h.kept) > 0
	if h.hoarder.OnFlush(c); emits && act != nil {
		h.act = nil
		act(c)
	}
}

func writeInFlush(x *trial) {
	sent := make(chan *core.Future[struct{}], 1)
	near, far := x.accept(x.group(), with(&flushHook{act: func(c *core.Context) { sent <- c.Channel().Send(payload(flood)) }}))
	near.write("first")
	future := receive(x, sent, "the flush")
	x.staysPending(future.Done(), "expected the future to wait for bytes that a handler had buffered")
	far.hear("first")
	far.expect(payload(flood))
	success(x, future, "the write from inside a flush")
}

// flushWatcher calls a function at each flush.
type flushWatcher func(c *core.Context)

func (w flushWatcher) OnFlush(c *core.Context) { w(c) }

// closeInLastFlush has a second close be queued while the first waits for the
// pipeline to empty.
func closeInLastFlush(x *trial) {
	asked := false
	near, far := x.accept(x.group(), with(flushWatcher(func(c *core.Context) {
		if c.Closing() && !asked {
			asked = true
			c.Close()
		}
	}), &hooks{read: func(c *core.Context, _ *core.Buffer) { panic(errTest) }}))
	far.say("x")
	far.expectEOF()
	far.hangUp()
	near.closesWith(errTest)
}

func removedInsideWrite(x *trial) {
	buffering := &hoarder{}
	near, far := x.accept(x.group(), with(buffering, writeHook(func(c *core.Context, msg any) error {
		c.Write("buffered ")
		c.Pipeline().Context(buffering).Remove()
		c.Write(msg)
		return nil
	})))
	near.write("direct")
	far.hear("buffered direct")
}

func closeFlushesBehind(x *trial) {
	_, far := x.accept(x.group(), with(&hooks{read: func(c *core.Context, _ *core.Buffer) {
		assert.NoError(x, c.Channel().Write("accepted"))
		c.Close()
	}}, &hoarder{}))
	far.say("x")
	far.hear("accepted")
	far.expectEOF()
}

// endWritesPassesAccepted has another goroutine write just as the close arrives.
func endWritesPassesAccepted(x *trial) {
	_, far := x.accept(x.group(), with(closeHook(func(c *core.Context) {
		<-x.spawn(func() {
			assert.NoError(x, c.Channel().Write("one "))
			c.Channel().Flush()
			assert.NoError(x, c.Channel().Write("two "))
		})
		c.EndWrites()
		assert.ErrorIs(x, c.Channel().Write("late "), net.ErrClosed)
		c.Write("last")
		c.Close()
	}), &hoarder{}))
	far.closeWrite()
	far.hear("one two last")
	far.expectEOF()
}

// unencodable is a message that no handler encodes.
type unencodable struct{}

// talker writes what nothing encodes at each read, and reports the error.
type talker struct {
	x       *trial
	reading bool
}

func (t *talker) OnRead(c *core.Context, _ any) {
	t.reading = true
	c.Write(unencodable{})
	t.reading = false
}

func (t *talker) OnError(c *core.Context, err error) {
	assert.False(t.x, t.reading, "expected no OnError inside the OnRead that wrote")
	assert.ErrorContains(t.x, err, "unencodable")
	c.Write("heard")
}

func encodeErrorComesLater(x *trial) {
	_, far := x.accept(x.group(), with(&talker{x: x}))
	for range 2 {
		far.say("x")
		far.hear("heard")
	}
}

// maxDepth is far more frames than the calls of a short pipeline take.
const maxDepth = 300

// isShallow fails the case if the stack is deep, before it can overflow.
func (x *trial) isShallow(where string) bool {
	return assert.Zero(x, runtime.Callers(maxDepth, make([]uintptr, 1)), "expected no recursion through %s", where)
}

func onErrorWriteFails(x *trial) {
	g := x.group()
	for _, passOn := range []bool{true, false} {
		near, far := x.accept(g, with(codec.LineDecoder(4), errorHook(func(c *core.Context, err error) {
			if x.isShallow("OnError") {
				c.Write(unencodable{})
			}
			if passOn {
				c.FireError(err)
			}
		})))
		far.say("far too long\n")
		far.expectEnd()
		far.hangUp()
		receive(x, near.ch.Closed().Done(), "the channel to close")
		if passOn {
			near.closesWith(codec.ErrFrameTooLong)
		}
	}

	// Here no decoder ends the input, so only the failing writes can end the channel.
	near, far := x.accept(g, with(errorHook(func(c *core.Context, _ error) {
		if x.isShallow("OnError") {
			c.Write(unencodable{})
		}
	})))
	near.write(unencodable{})
	far.expectEnd()
	far.hangUp()
	_, cause := outcome(x, near.ch.Closed(), "the close")
	require.ErrorContains(x, cause, "unencodable")
}

// eagerFlusher flushes the whole channel whenever it is flushed.
type eagerFlusher struct {
	hoarder
	x *trial
}

func (f *eagerFlusher) OnFlush(c *core.Context) {
	if len(f.kept) > 0 && f.x.isShallow("OnFlush") {
		c.Channel().Flush()
	}
	f.hoarder.OnFlush(c)
}

func flushInFlush(x *trial) {
	_, far := x.accept(x.group(), with(&eagerFlusher{x: x}, echo()))
	far.ping()
	far.ping()
}

// callbackChain has each callback add two more, on a living loop and then on one
// that has ended.
func callbackChain(x *trial) {
	const links = 1000
	g := x.group()
	near, far := x.accept(g, nil)
	far.hangUp()
	near.closesCleanly()
	for range 2 {
		done, ran := make(chan struct{}), 0
		var link func(place int) func(struct{}, error)
		link = func(place int) func(struct{}, error) {
			return func(struct{}, error) {
				assert.Equal(x, ran, place, "the callback to run next")
				switch ran++; {
				case place%2 == 1:
				case place == links || !x.isShallow("OnComplete"):
					close(done)
				default:
					near.ch.Closed().OnComplete(link(place + 1))
					near.ch.Closed().OnComplete(link(place + 2))
					assert.Equal(x, place+1, ran, "expected no callback inside the one that added it")
				}
			}
		}
		near.ch.Closed().OnComplete(link(0))
		receive(x, done, "the last callback")
		x.stop(g)
	}
}
