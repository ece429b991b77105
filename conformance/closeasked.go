package conformance

// This file owns the cases about the time from when a close is asked for until
// it takes effect, and about a channel's last words.

import (
	"bytes"
	"crypto/tls"
	"net"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
)

func closeAskedRules() []rule {
	return []rule{
		must("Once a close has been asked for, by anyone, no more input is delivered, however long a handshake, a file or `PauseWrites` delays the close. A handler that defers a close can still read.",
			by("NoInputBehindGate", noInputBehindGate), by("NoFrameAfterClose", noFrameAfterClose).except(behindCodec),
			by("RefusedAtHandshake", refusedAtHandshake(16)).except(anyVariant), by("ManyRefusedAtHandshake", refusedAtHandshake(500)).except(anyVariant).long(),
			by("RequestsBehindFile", requestsBehindFile).except(behindCodec|throughOffload).always(overTLS), by("DeferredStillReads", deferredCloseStillReads).except(throughOffload)),
		must("No write is accepted and then dropped in silence. One that follows a close fails, and the peer gets every one that was accepted, whatever began the close.",
			by("WriteAfterClose", writeAfterClose).always(overTLS), by("WriteBehindGatedClose", writeBehindGatedClose),
			by("WritersAndClose", writersUntilRefused(byChannelClose)),
			by("WritersAndContextClose", writersUntilRefused(inContext((*core.Context).Close))).always(overTLS),
			by("WritersAndCloseWrite", writersUntilRefused(inContext((*core.Context).CloseWrite))),
			by("WritersAndFail", writersUntilRefused(inContext(func(c *core.Context) { c.Fail(errTest) }))),
			by("WritersAndError", writersUntilRefused(inContext(func(c *core.Context) { c.FireError(errTest) }))),
			by("WritersAndFIN", writersUntilRefused(byPeerFIN)).always(overTLS),
			by("WritersAndShutdown", writersUntilRefused(byShutdown)).always(overTLS)),
		must("A protocol can always say why it hangs up: what `OnError` writes after `Fail`, a read timeout or a decoder's error is sent before FIN.",
			by("LastWordsAfterFail", lastWordsAfterFail).always(overTLS), by("LastWordsAfterTimeout", lastWordsAfterTimeout),
			by("LastWordsAfterBadFrame", lastWordsAfterBadFrame)),
		must("A stream that has lost accepted output never ends with FIN. The peer gets what came before the loss, and then a reset.",
			by("CutIsReset", cutStreamIsReset).except(anyVariant)),
	}
}

// A closer begins the close of a channel, whose last handler has the context c.
type closer func(x *trial, c *core.Context, far *peer)

func byChannelClose(_ *trial, c *core.Context, _ *peer) { c.Channel().Close() }

func byPeerFIN(_ *trial, _ *core.Context, far *peer) { far.closeWrite() }

func byShutdown(x *trial, c *core.Context, _ *peer) { x.shutDownBehind(c.Loop().Group()) }

func inContext(act func(c *core.Context)) closer {
	return func(x *trial, c *core.Context, _ *peer) { x.on(c.Loop(), func() { act(c) }) }
}

// contextOf returns the context of a handler of ch, from off the loop.
func (x *trial) contextOf(ch *core.Channel, h core.Handler) (c *core.Context) {
	x.on(ch.Loop(), func() { c = ch.Pipeline().Context(h) })
	require.NotNil(x, c, "expected the pipeline to hold the %T", h)
	return c
}

// gatekeeper is a handler whose context a case pauses writes on.
type gatekeeper struct{ _ byte } // a size gives each its own address

func (*gatekeeper) OnWrite(c *core.Context, msg any) error {
	c.Write(msg)
	return nil
}

func (*gatekeeper) OnFlush(*core.Context) {}

// acceptGated returns a probe whose writes and closes wait at a gate until open
// is called, its context, and its far end.
func (x *trial) acceptGated(g *core.Group) (app *probe, c *core.Context, far *peer, open func()) {
	app, keeper := x.newProbe(), &gatekeeper{}
	near, far := x.accept(g, with(keeper, app))
	gate := x.contextOf(near.ch, keeper)
	var resume func()
	x.on(gate.Loop(), func() { resume = gate.PauseWrites() })
	return app, x.contextOf(near.ch, app), far, func() { x.on(gate.Loop(), resume) }
}

func noInputBehindGate(x *trial) {
	for _, begin := range []closer{byChannelClose, inContext((*core.Context).Close), byShutdown} {
		app, c, far, open := x.acceptGated(x.group())
		app.write("first")
		begin(x, c, far)
		x.eventually(func() bool { return !app.ch.Writable() }, "a channel whose close waits at a gate to take no more writes")
		x.on(c.Loop(), func() {})
		far.say("request")
		far.expectSilence("while the close waited at a gate")
		open()
		far.hear("first")
		far.expectEOF()
		far.hangUp()
		app.closesCleanly()
		require.Zero(x, app.count(read), "reads after the close was asked for")
	}
}

// noFrameAfterClose has the frames that follow the close already in a decoder.
func noFrameAfterClose(x *trial) {
	keeper, app := &gatekeeper{}, x.newProbe()
	var resume func()
	near, far := x.accept(x.group(), with(keeper, codec.LineDecoder(kib), app, &hooks{read: func(c *core.Context, _ *core.Buffer) {
		if resume == nil {
			resume = c.Pipeline().Context(keeper).PauseWrites()
			c.Close()
		}
	}}))
	far.say("quit\nsecond\nthird\n")
	app.await(read)
	x.on(near.ch.Loop(), func() { resume() })
	far.expectEOF()
	far.hangUp()
	near.closesCleanly()
	require.Equal(x, []string{"quit"}, app.messages())
}

// corked holds back all but the first write, so that the end of a client's
// handshake and its request arrive in one read.
type corked struct {
	net.Conn
	greeted bool
	kept    []byte
}

func (c *corked) Write(p []byte) (int, error) {
	if !c.greeted {
		c.greeted = true
		return c.Conn.Write(p)
	}
	c.kept = append(c.kept, p...)
	return len(p), nil
}

func refusedAtHandshake(clients int) func(x *trial) {
	return func(x *trial) {
		x.enter(overTLS)
		var served atomic.Int32
		s := x.serve(x.group(), with(
			eventHook(func(c *core.Context, _ any) { c.Close() }),
			&hooks{read: func(*core.Context, *core.Buffer) { served.Add(1) }}))
		x.together(clients, func(i int) {
			conn, err := x.transport.Dial(x.limited(), "tcp", s.Addr().String(), x.rawOptions())
			require.NoError(x, err)
			raw, cork := x.newPeer(conn), &corked{Conn: conn}
			if i%2 == 1 {
				conn = cork
			}
			far := x.secured(raw, tls.Client(conn, x.clientConfig))
			_, _ = far.Write([]byte("request")) // the server may have closed already
			_, _ = raw.Write(cork.kept)
			far.expectEnd()
			raw.hangUp()
		})
		for range clients {
			s.next().await(inactive)
		}
		require.Zero(x, served.Load(), "requests that were delivered after Close")
	}
}

// requestsBehindFile sends requests while a shutdown's close waits for a file to be sent.
func requestsBehindFile(x *trial) {
	var answered atomic.Int32
	g := x.group()
	near, far := x.accept(g, with(codec.LineDecoder(kib), &hooks{read: func(c *core.Context, _ *core.Buffer) {
		if c.Channel().Write("answer") == nil {
			answered.Add(1)
		}
	}}))
	content := payload(x.flood())
	near.write(core.FileRegion{File: x.file(content), Length: int64(len(content))})
	far.expect(content[:1])
	result := x.shutDownBehind(g)
	near.await(shutdown)
	x.linger()
	far.send(bytes.Repeat([]byte("request\n"), 100))
	far.expect(content[1:])
	got, err := far.rest()
	require.NoError(x, err)
	far.hangUp()
	require.NoError(x, receive(x, result, "Shutdown to return"))
	x.sameBytes(bytes.Repeat([]byte("answer"), int(answered.Load())), got, "what the peer got of the answers that were accepted")
}

// closeHook is a handler that takes the request to close.
type closeHook func(c *core.Context)

func (h closeHook) OnClose(c *core.Context) { h(c) }

func deferredCloseStillReads(x *trial) {
	var deferring *core.Context
	near, far := x.accept(x.group(), with(
		closeHook(func(c *core.Context) {
			deferring = c
			c.Write("closing")
		}),
		&hooks{read: func(_ *core.Context, in *core.Buffer) {
			deferring.Write(in)
			deferring.Close()
		}}))
	near.ch.Close()
	far.hear("closing")
	far.say("!")
	far.hear("!")
	far.expectEOF()
	far.hangUp()
	near.closesCleanly()
}

func writeAfterClose(x *trial) {
	g := x.group()
	for _, end := range []func(*core.Context){
		(*core.Context).Close, (*core.Context).CloseWrite,
		func(c *core.Context) { c.Channel().Close() }, func(c *core.Context) { c.Channel().CloseWrite() },
	} {
		futures := make(chan *core.Future[struct{}], 3)
		_, far := x.accept(g, with(&hooks{active: func(c *core.Context) {
			futures <- c.Send("first")
			end(c)
			futures <- c.Send("late")
			futures <- c.Channel().Send("late")
			c.Write("late")
			assert.ErrorIs(x, c.Channel().Write("late"), net.ErrClosed)
		}}))
		far.hear("first")
		far.expectEOF()
		far.hangUp()
		success(x, <-futures, "the write before the close")
		failure(x, <-futures, net.ErrClosed, "a handler's write after the close")
		failure(x, <-futures, net.ErrClosed, "a channel's write after the close")
	}
}

func writeBehindGatedClose(x *trial) {
	g := x.group()
	for _, end := range []func(*core.Context){(*core.Context).Close, (*core.Context).CloseWrite} {
		app, c, far, open := x.acceptGated(g)
		var first, late *core.Future[struct{}]
		x.on(c.Loop(), func() {
			first = c.Send("first")
			end(c)
			late = c.Send("late")
		})
		require.ErrorIs(x, app.ch.Write("late"), net.ErrClosed, "a write behind a close that waits at a gate")
		open()
		far.hear("first")
		far.expectEOF()
		success(x, first, "the write before the close")
		failure(x, late, net.ErrClosed, "the write after the close")
	}
}

// writersUntilRefused has goroutines write until they are refused, while the
// channel closes under them.
func writersUntilRefused(begin closer) func(x *trial) {
	const writers, size, most = 3, 24, 20_000
	record := func(writer, i int) []byte { return append([]byte{byte(writer)}, payload(i + size)[i+1:]...) }
	return func(x *trial) {
		near, far := x.accept(x.group(), nil)
		c := x.contextOf(near.ch, near)
		var accepted [writers]int
		written := x.spawn(func() {
			x.together(writers, func(writer int) {
				for i := &accepted[writer]; *i < most; *i++ {
					if err := near.ch.Write(record(writer, *i)); err != nil {
						assert.ErrorIs(x, err, net.ErrClosed)
						return
					}
					if *i%16 == 0 {
						runtime.Gosched()
					}
				}
			})
		})
		first := far.read(size)
		begin(x, c, far)
		rest, err := far.rest()
		require.NoError(x, err, "expected the stream to end cleanly")
		receive(x, written, "the writers to be refused")
		far.hangUp()
		var arrived [writers]int
		for got := range slices.Chunk(append(first, rest...), size) {
			writer := int(got[0]) % writers
			x.sameBytes(record(writer, arrived[writer]), got, "a goroutine's next write")
			arrived[writer]++
		}
		require.Equal(x, accepted, arrived, "each goroutine's accepted writes, against those that arrived")
	}
}

// saysWhy requires that the cause of a failure reaches the peer, after "hello".
func (x *trial) saysWhy(want error, provoke func(far *peer), failing ...core.Handler) {
	near, far := x.accept(x.group(), with(append(failing,
		&hooks{active: func(c *core.Context) { c.Write("hello") }},
		errorHook(func(c *core.Context, err error) {
			assert.ErrorIs(x, err, want)
			c.Write("bye")
			c.FireError(err)
		}))...))
	far.hear("hello")
	provoke(far)
	far.hear("bye")
	far.expectEOF()
	far.hangUp()
	near.closesWith(want)
}

func lastWordsAfterFail(x *trial) {
	x.saysWhy(errTest, func(far *peer) { far.say("x") }, &hooks{read: func(c *core.Context, _ *core.Buffer) { c.Fail(errTest) }})
}

// lastWordsAfterTimeout adds the timeout at the first read, so that it cannot
// expire during a handshake.
func lastWordsAfterTimeout(x *trial) {
	x.saysWhy(handler.ErrReadTimeout, func(far *peer) { far.say("x") }, &hooks{read: func(c *core.Context, _ *core.Buffer) {
		assert.NoError(x, c.AddAfter(handler.ReadTimeout(glance/4)))
	}})
}

func lastWordsAfterBadFrame(x *trial) {
	x.saysWhy(codec.ErrFrameTooLong, func(far *peer) { far.say("far too long\n") }, codec.LineDecoder(4))
}

func cutStreamIsReset(x *trial) {
	near, far := x.accept(x.group(), with(core.OnWrite(func(c *core.Context, out *core.Buffer) error {
		c.Write(out)
		c.PauseWrites()
		return nil
	})))
	near.write("sent")
	near.write("held")
	far.hear("sent")
	x.on(near.ch.Loop(), func() { near.ch.Pipeline().Context(near).Fail(errTest) })
	extra, err := far.rest()
	require.Empty(x, extra)
	x.requireErrno(err, syscall.ECONNRESET, "the peer's read")
	near.closesWith(errTest)
}

func inputOutlivesReset(x *trial) {
	initialize, resume := x.pausable()
	near, far := x.pair(x.group(), initialize)
	success(x, far.ch.Send("last words"), "the peer's write")
	x.eventually(func() (acknowledged bool) {
		x.on(far.ch.Loop(), func() {
			c := far.ch.Pipeline().Context(far)
			written, _ := c.Progress()
			acknowledged = c.Delivered() == written
		})
		return acknowledged
	}, "the peer's bytes to arrive")
	far.ch.Abort(nil)
	far.closesWith(core.ErrAborted)
	x.eventually(func() bool {
		_, err := near.ch.Send("anyone there?").Wait(x.limited())
		return err != nil
	}, "a write to the peer that has reset to fail")
	resume()
	near.await(inactive)
	require.Error(x, near.ch.Err(), "the close cause after a reset")
	if runtime.GOOS == "linux" { // Other kernels drop unread input at a reset, and may report it as EPIPE.
		near.hear("last words")
		require.Zero(x, near.count(eof), "EOF events")
	}
}
