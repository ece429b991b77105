package conformance

// This file owns the cases about when a pipeline is changed, which must make no
// difference to what it does.

import (
	"io"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/netconn"
)

func changeRules() []rule {
	return []rule{
		must("Handlers that are added together to an active channel hear each other's events and writes, as in an initializer.",
			by("AddedTogether", addedTogether)),
		must("What a removed decoder holds or owes (unread bytes, a skip, the EOF) has the same effect on the handlers that take its place, however they are put there and however the input was split.",
			by("Leftover", leftoverReachesSuccessor).varied(), by("OwedSkip", skipOutlivesDecoder), by("LeftoverWhilePaused", leftoverWaitsForResume)),
	}
}

func addedTogether(x *trial) {
	g := x.group()
	for _, add := range []func(c *core.Context, handlers ...core.Handler) error{
		func(c *core.Context, handlers ...core.Handler) error { return c.Pipeline().Add(handlers...) },
		func(c *core.Context, handlers ...core.Handler) error { return c.Pipeline().AddFirst(handlers...) },
		(*core.Context).AddBefore, (*core.Context).AddAfter, (*core.Context).Replace,
	} {
		anchor, listener := &hooks{}, x.newProbe()
		near, far := x.accept(g, with(anchor))
		speaker := &hooks{active: func(c *core.Context) {
			c.FireEvent("hello")
			assert.NoError(x, c.Channel().Write("w"))
		}}
		c := x.contextOf(near.ch, anchor)
		x.on(c.Loop(), func() { assert.NoError(x, add(c, speaker, listener, tagger("a"))) })
		require.Equal(x, []any{"hello"}, look(listener, &listener.values), "the events that the second handler heard")
		far.hear("w<a")
	}
}

// sendSplit sends text in two parts, which near receives in separate reads.
func sendSplit(near *probe, far *peer, text string, at int) {
	if at > 0 {
		far.say(text[:at])
		near.hear(text[:at])
	}
	far.say(text[at:])
}

func leftoverReachesSuccessor(x *trial) {
	const input = "UPGRADE\naabb"
	g := x.group()
	for i, change := range []func(app, old *core.Context, successor core.Handler) error{
		func(app, old *core.Context, successor core.Handler) error {
			old.Remove()
			return app.AddBefore(successor)
		},
		func(app, old *core.Context, successor core.Handler) error {
			defer old.Remove()
			return app.AddBefore(successor)
		},
		func(app, old *core.Context, successor core.Handler) error {
			defer old.Remove()
			return old.AddAfter(successor)
		},
		func(_, old *core.Context, successor core.Handler) error { return old.Replace(successor) },
	} {
		for _, at := range []int{0, 8, 9 + i%3} {
			decoder := codec.LineDecoder(kib)
			near, far := x.accept(g, with(decoder, &hooks{read: func(c *core.Context, frame *core.Buffer) {
				if frame.String() == "UPGRADE" {
					assert.NoError(x, change(c, c.Pipeline().Context(decoder), codec.FixedLengthDecoder(2)))
				} else {
					c.Write("<" + frame.String() + ">")
				}
			}}))
			sendSplit(near, far, input, at)
			far.closeWrite()
			far.hear("<aa><bb>")
			far.expectEOF()
		}
	}
}

func skipOutlivesDecoder(x *trial) {
	const input = "!skippedkept"
	g := x.group()
	for _, at := range []int{0, 1, 4, 8} {
		near, far := x.accept(g, with(codec.Decoder(kib, func(c *core.Context, in *codec.Input) error {
			in.Skip(int64(len("!skipped")))
			c.Remove()
			return nil
		}), echo()))
		sendSplit(near, far, input, at)
		far.closeWrite()
		far.hear("kept")
		far.expectEOF()
	}
}

func leftoverWaitsForResume(x *trial) {
	const input = "UPGRADE\nrest"
	g := x.group()
	for _, at := range []int{0, 8} {
		decoder, app, resumes := codec.LineDecoder(kib), x.newProbe(), make(chan func(), 1)
		near, far := x.accept(g, with(decoder, &hooks{read: func(c *core.Context, _ *core.Buffer) {
			resumes <- c.Channel().Pause()
			c.Pipeline().Context(decoder).Remove()
			assert.NoError(x, c.Replace(app))
		}}))
		sendSplit(near, far, input, at)
		far.closeWrite()
		resume := receive(x, resumes, "the first line")
		x.on(near.ch.Loop(), func() {})
		require.Equal(x, []event{active}, app.life(), "what the successor heard during the pause")
		resume()
		near.closesCleanly()
		app.hear("rest")
		require.Equal(x, []event{active, read, eof, inactive}, app.life())
	}
}

func wrapAfterFIN(x *trial) {
	near, far := x.accept(x.group(), nil, core.WithHalfClose(true))
	far.closeWrite()
	near.await(eof)
	conn := success(x, core.Submit(near.ch.Loop(), func() (*netconn.Conn, error) { return netconn.Wrap(near.ch) }), "Wrap")
	wrapped := x.newPeer(conn)
	require.NoError(x, conn.SetReadDeadline(x.deadline()))
	_, err := conn.Read(make([]byte, 1))
	require.ErrorIs(x, err, io.EOF)
	wrapped.say("answer")
	far.hear("answer")
}
