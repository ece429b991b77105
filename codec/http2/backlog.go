// This file owns the child channel in which a server's answer waits for its client.

package http2

import (
	"github.com/gyre/gyre/codec/http2/internal/hpack"
	"github.com/gyre/gyre/codec/internal/wire"
	"github.com/gyre/gyre/core"
)

// A backlog carries the part of an answer that could not be sent at once. It ends the stream
// itself when the last byte has gone. A CloseWrite would put the channel under the timeout for
// closing, where an answer is owed the stall timeout.
type backlog struct {
	child
	exchange wire.Exchange
	unsent   int64
	tunnel   bool // the channel has been handed over, and ends as any other does
	orphaned bool // the exchange is over
}

func (b *backlog) write(p []byte) {
	b.unsent += int64(len(p))
	b.c.WriteBytes(p)
}

// Send implements [core.Carrier].
func (b *backlog) Send(p []byte) int {
	n := b.child.Send(p)
	b.unsent -= int64(n)
	b.advance()
	return n
}

// finish ends the answer behind what has been written.
func (b *backlog) finish(trailer *hpack.Block) {
	b.trailer, b.whole = trailer, true
	b.advance()
}

// abandon leaves the channel to send what it holds. An answer that has not ended is then reset.
func (b *backlog) abandon(cause error) {
	b.stream.consumer, b.orphaned = orphan{channel: b.c.Channel()}, true
	if b.whole {
		b.advance()
	} else {
		b.cause = cause
		b.c.Close()
	}
}

func (b *backlog) advance() {
	if b.whole && b.unsent == 0 && !b.tunnel {
		b.CloseWrite()
		if b.orphaned {
			b.c.Close()
		}
	}
}

// An orphan consumes a stream whose exchange is over, while its channel sends the rest.
type orphan struct {
	nobody
	channel *core.Channel
}

func (o orphan) abort(cause error) { o.channel.Abort(cause) }

// backlogHandler is the only handler of a backlog's channel.
type backlogHandler struct{ backlog *backlog }

func (h backlogHandler) OnAdded(c *core.Context) { h.backlog.c = c }

func (h backlogHandler) OnWritability(_ *core.Context, writable bool) {
	if writable {
		h.backlog.exchange.Drained()
	}
}

// OnError keeps a stall or a reset out of the log. The exchange reports it.
func (h backlogHandler) OnError(c *core.Context, err error) { c.Channel().Abort(err) }

func (h backlogHandler) OnInactive(c *core.Context) {
	h.backlog.exchange.Abort(closedBy(c.Channel().Err()))
}
