package websocket

// This file owns the codec's type and its constructors. Its work is in read.go,
// write.go, control.go and close.go.

import (
	"errors"
	"fmt"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
)

// ServerCodec returns the handler for the server's end of a connection whose
// opening handshake the program has made itself. Most programs use a [Server].
//
// extensions is the Sec-WebSocket-Extensions field of the answer to that
// handshake, or "" if it had none. Make a new handler for each channel.
// Removing the handler while it holds unfinished input fails the channel.
func ServerCodec(extensions string, options ...Option) core.Handler {
	return codecFor(false, extensions, options)
}

// ClientCodec is [ServerCodec] for the client's end. Most programs use [Dial].
func ClientCodec(extensions string, options ...Option) core.Handler {
	return codecFor(true, extensions, options)
}

func codecFor(client bool, extensions string, options []Option) core.Handler {
	config := defaultConfig(client)
	for _, option := range options {
		if err := option.apply(&config); err != nil {
			return err
		}
	}
	if config.deflate || config.subprotocols != nil {
		return errors.New("websocket: a codec makes no handshake: give WithDeflate and WithSubprotocols to NewServer or Dial")
	}
	terms, agreed, err := parseAgreement(extensions)
	if err != nil {
		return fmt.Errorf("websocket: %w", err)
	}
	return newCodec(&config, terms, agreed)
}

// A frameCodec turns a channel's bytes into messages and back. Every idle connection
// pays for this struct, so the state that only a busy one needs is elsewhere, and it fits a
// cache line.
type frameCodec struct {
	config      *config
	owner       codec.Owner
	reader      *reader      // nil unless input is being handled or held
	writer      *writer      // nil unless a message is partly sent
	compression *compression // nil unless permessage-deflate was agreed
	timeout     *core.Timeout
	allowance   allowance
	closing     closing
	pulse       pulse
	owes        bool // the channel has [owedFrames]
}

func newCodec(config *config, terms deflateTerms, deflate bool) *frameCodec {
	h := &frameCodec{config: config, closing: closing{code: CodeNormalClosure}}
	if deflate && config.client {
		h.compression = newCompression(terms.client, terms.server)
	} else if deflate {
		h.compression = newCompression(terms.server, terms.client)
	}
	return h
}

var errRemoved = errors.New("websocket: the codec was removed while it held input")

func (h *frameCodec) channel() *core.Channel { return h.owner.Context().Channel() }

func (h *frameCodec) OnAdded(c *core.Context) { h.owner.Claim(c, "a WebSocket codec") }

func (h *frameCodec) OnActive(*core.Context) {
	if h.config.heartbeat > 0 && !h.closing.begun() {
		h.startTimeout(h.config.heartbeat)
	}
}

func (h *frameCodec) OnRemoved(c *core.Context) {
	if h.owner.Context() != c {
		return
	}
	if h.timeout != nil {
		h.timeout.Stop()
	}
	h.closing.stream = streamLeft
	h.dropWriter()
	h.read(nil)
	if h.compression != nil {
		c.Channel().CountInput(-cap(h.compression.received.window()))
	}
}
