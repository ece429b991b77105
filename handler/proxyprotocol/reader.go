// This file owns the handler: it checks the peer, collects the header, and then
// lets the rest of the pipeline start.

package proxyprotocol

import (
	"fmt"
	"io"
	"os"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
)

type headerReader struct {
	receiver *Receiver
	owner    codec.Owner
	held     codec.Store // the start of the header, and later what came behind it
	timeout  *core.Timeout
	// These are nil unless the header is awaited.
	activate, stopReading func()
}

func (h *headerReader) OnAdded(c *core.Context) { h.owner.Claim(c, "a PROXY handler") }

func (h *headerReader) OnActive(c *core.Context) {
	peer := c.Channel().RemoteAddr()
	trusted := h.receiver.trusts(peer)
	if !trusted && h.receiver.directClients {
		c.Remove()
		return
	}
	h.activate = c.DeferActive()
	if !trusted {
		c.Fail(fmt.Errorf("%w: %v", ErrUntrusted, peer))
		return
	}
	// The initializer may have paused the channel, and the header must be read anyway.
	h.stopReading = c.KeepReading()
	h.timeout = c.NewInputTimeout(func() {
		c.Fail(fmt.Errorf("proxyprotocol: no whole header from %v within %v: %w", peer, h.receiver.timeout, os.ErrDeadlineExceeded))
	})
	h.timeout.Reset(h.receiver.timeout)
}

func (h *headerReader) OnRead(c *core.Context, msg any) {
	in, ok := msg.(*core.Buffer)
	if !ok {
		h.refuse(c, fmt.Errorf("the handler must come first, but was given a %T", msg))
		return
	}
	ch := c.Channel()
	h.held.Append(ch, in.Bytes())
	length, err := headerLength(h.held.Bytes())
	if length > 0 {
		err = adopt(ch, h.held.Bytes()[:length])
	}
	if err != nil {
		h.refuse(c, err)
	} else if length > 0 {
		h.held.Discard(ch, length)
		h.stopWaiting()
		activate := h.activate
		h.activate = nil
		activate()
		c.Remove()
	}
}

// adopt gives a channel its header, and the addresses in it.
func adopt(ch *core.Channel, raw []byte) error {
	header, err := parseHeader(raw)
	if err != nil {
		return err
	}
	receivedKey.Set(ch, received{header: header, proxy: ch.RemoteAddr()})
	if client, asked, ok := header.TCPAddrs(); ok && !header.Command.IsLocal() {
		ch.SetAddrs(asked, client)
	}
	return nil
}

func (h *headerReader) refuse(c *core.Context, cause error) {
	c.Fail(fmt.Errorf("%w from %v: %w", ErrBadHeader, c.Channel().RemoteAddr(), cause))
}

func (h *headerReader) stopWaiting() {
	if h.stopReading != nil {
		h.stopReading()
		h.stopReading = nil
		h.timeout.Stop()
	}
}

func (h *headerReader) OnEOF(c *core.Context) {
	if h.held.Len() > 0 {
		h.refuse(c, io.ErrUnexpectedEOF)
	} else {
		c.Close() // The peer is a health check that only connects.
	}
}

// OnShutdown closes a connection that has sent nothing. The group's own close would
// wait in a TLS handler whose handshake cannot begin, until the header's timeout.
func (h *headerReader) OnShutdown(c *core.Context) {
	if h.activate != nil && h.held.Len() == 0 {
		c.Close()
	}
}

func (h *headerReader) OnRemoved(c *core.Context) {
	if h.owner.Context() != c {
		return
	}
	h.stopWaiting()
	h.held.HandOver(c, nil)
}
