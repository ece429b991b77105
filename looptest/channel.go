// This file owns Channel, through which a test plays the peer.

package looptest

import (
	"context"
	"io"
	"testing"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/corehook"
	"github.com/gyre/gyre/internal/oncore/handlerkit"
)

// Channel is a real [core.Channel] whose peer is the test. Each of its own
// methods leaves the loop idle.
type Channel struct {
	*core.Channel
	loop     *Loop
	wire     *wire
	messages []any
}

// NewChannel makes an active channel with the given handlers, on a new loop.
func NewChannel(t testing.TB, handlers ...core.Handler) *Channel {
	t.Helper()
	return NewLoop(t).NewChannel(func(ch *core.Channel) error { return ch.Pipeline().Add(handlers...) })
}

// NewChannel makes an active channel on the loop. It has the defaults of a
// dialled one, unless it is given [core.AsAccepted]. An error of the initializer
// fails the test.
func (l *Loop) NewChannel(initialize core.Initializer, options ...core.ChannelOption) *Channel {
	l.t.Helper()
	return l.open(newWire(l.driver), initialize, options)
}

// NewPair makes two channels that are connected to each other, one as if dialled
// and one as if accepted. The options apply to both.
//
// Whenever the loop runs, what one sends reaches the other, and so does its FIN
// or reset; Output has nothing to take. Up to 64 KiB wait, as in a socket, for an
// end that is not reading, and past that the sender's backlog grows.
func (l *Loop) NewPair(dialled, accepted core.Initializer, options ...core.ChannelOption) (client, server *Channel) {
	l.t.Helper()
	near, far := newWire(l.driver), newWire(l.driver)
	near.peer, far.peer = far, near
	server = l.open(far, accepted, append([]core.ChannelOption{core.AsAccepted()}, options...))
	return l.open(near, dialled, options), server
}

func (l *Loop) open(w *wire, initialize core.Initializer, options []core.ChannelOption) *Channel {
	l.t.Helper()
	ch := &Channel{loop: l, wire: w}
	opened := l.Group().AdoptAsync(wireConn{wire: ch.wire}, func(c *core.Channel) error {
		ch.Channel = c
		if initialize != nil {
			if err := initialize(c); err != nil {
				return err
			}
		}
		if !c.Active() {
			return nil
		}
		return c.Pipeline().Add(&recorder{ch: ch})
	}, options...)
	l.Run()
	if _, err := opened.Wait(context.Background()); err != nil {
		l.t.Fatalf("looptest: %v", err)
	}
	return ch
}

// Loop returns the channel's loop, to move time on.
func (ch *Channel) Loop() *Loop { return ch.loop }

// Feed delivers each piece as one read from the peer. What a paused channel is
// fed waits until it resumes.
func (ch *Channel) Feed(pieces ...[]byte) {
	for _, piece := range pieces {
		ch.loop.Run()
		if len(piece) > 0 && ch.Active() {
			ch.wire.deliver(piece)
		}
	}
	ch.loop.Run()
}

// FeedString is Feed for text.
func (ch *Channel) FeedString(pieces ...string) {
	for _, piece := range pieces {
		ch.Feed([]byte(piece))
	}
}

// FeedEOF delivers the peer's FIN.
func (ch *Channel) FeedEOF() { ch.FeedError(io.EOF) }

// FeedError makes reading fail, as a reset would.
func (ch *Channel) FeedError(err error) {
	ch.loop.Run()
	ch.wire.link.ReadFailed(err)
	ch.loop.Run()
}

// Messages takes the inbound messages that have passed every handler. Those
// that were lent are copies.
func (ch *Channel) Messages() []any {
	ch.loop.Run()
	messages := ch.messages
	ch.messages = nil
	return messages
}

// Output takes the bytes that have been sent to the peer.
func (ch *Channel) Output() []byte {
	ch.loop.Run()
	output := ch.wire.output
	ch.wire.output = nil
	return output
}

// OutputEnded reports whether the peer has been sent FIN or a reset.
func (ch *Channel) OutputEnded() bool {
	ch.loop.Run()
	return ch.wire.ended
}

// Reading reports whether the channel would now read from its socket.
func (ch *Channel) Reading() bool {
	ch.loop.Run()
	return ch.wire.reading
}

// LimitOutput has the peer take only that many more bytes, or any number if it
// is negative, as at first.
func (ch *Channel) LimitOutput(bytes int) {
	ch.wire.room = bytes
	if bytes < 0 {
		ch.wire.room = unlimited
	}
	ch.wire.reportRoom()
	ch.loop.Run()
}

// recorder keeps the messages that would reach the tail.
type recorder struct {
	ch     *Channel
	atTail bool
}

func (r *recorder) OnRead(c *core.Context, msg any) {
	if corehook.Of(r.ch.Channel).Joined() {
		c.FireRead(msg) // The pipeline's tail forwards it to the other channel.
		return
	}
	if !r.atTail {
		// Handlers may have been added behind the recorder, so it moves to the end first.
		r.atTail = true
		c.Remove()
		if c.Pipeline().Add(r) == nil {
			c.FireRead(msg)
		}
		r.atTail = false
		return
	}
	r.ch.messages = append(r.ch.messages, keep(msg))
}

// keep copies a message whose type says that it is only lent. A bare []byte is not
// copied, so that a test fails if a handler passes lent bytes on as one.
func keep(msg any) any {
	if _, bare := msg.([]byte); !bare {
		msg, _ = handlerkit.Keep(msg)
	}
	return msg
}
