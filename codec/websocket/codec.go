package websocket

// This file owns the codec's type and its constructors. Its work is in read.go,
// write.go, close.go and heartbeat.go.

import (
	"errors"
	"fmt"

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
// pays for this struct, so the state that only a busy one needs is behind pointers.
type frameCodec struct {
	config      *config
	context     *core.Context
	reader      *reader      // nil unless input is being handled or held
	writer      *writer      // nil unless a message is partly sent
	compression *compression // nil unless permessage-deflate was agreed
	pulse       pulse
	allowance   allowance
	closing     closing
	heard       bool // input has arrived since the last heartbeat
}

func newCodec(config *config, terms deflateTerms, deflate bool) *frameCodec {
	h := &frameCodec{config: config}
	if deflate && config.client {
		h.compression = newCompression(terms.client, terms.server)
	} else if deflate {
		h.compression = newCompression(terms.server, terms.client)
	}
	return h
}

var (
	errReused  = errors.New("websocket: a codec was added twice: make a new one for each pipeline")
	errRemoved = errors.New("websocket: the codec was removed while it held input")
)

func (h *frameCodec) OnAdded(c *core.Context) {
	if h.context != nil {
		c.Remove()
		c.Channel().Abort(errReused)
		return
	}
	h.context = c
}

func (h *frameCodec) OnActive(*core.Context) { h.startHeartbeat() }

func (h *frameCodec) OnRemoved(c *core.Context) {
	if c != h.context {
		return
	}
	h.pulse.stop()
	h.closing.removed = true
	h.dropWriter()
	h.read(nil)
	if h.compression != nil {
		c.Channel().CountInput(-cap(h.compression.received.window()))
	}
}
