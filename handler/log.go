// This file owns the handler that logs events, and the escaping of what peers send.

package handler

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"strconv"

	"github.com/gyre/gyre/core"
)

const (
	maxLoggedData  = 64
	maxLoggedError = 512
)

// Log returns a handler that logs, at one level, each event that passes its
// place in the pipeline, and changes none. Channels can share it. A nil logger
// is [slog.Default].
//
// It shows the first 64 bytes of a message and 512 of an error, with all but
// printable ASCII escaped. Other messages and user events show only their type.
// Behind [TLS] the bytes are plaintext, secrets included.
func Log(logger *slog.Logger, level slog.Level) core.Handler {
	if logger == nil {
		logger = slog.Default()
	}
	return &logging{logger: logger, level: level}
}

type logging struct {
	logger *slog.Logger
	level  slog.Level
}

func (h *logging) OnActive(c *core.Context)   { h.log(c, "active") }
func (h *logging) OnShutdown(c *core.Context) { h.log(c, "shutdown") }

func (h *logging) OnRead(c *core.Context, msg any) {
	h.logMessage(c, "read", msg)
	c.FireRead(msg)
}

func (h *logging) OnWrite(c *core.Context, msg any) error {
	h.logMessage(c, "write", msg)
	c.Write(msg)
	return nil
}

func (h *logging) OnEOF(c *core.Context) {
	h.log(c, "EOF")
	c.FireEOF()
}

func (h *logging) OnEvent(c *core.Context, event any) {
	h.log(c, "event", typeAttr(event))
	c.FireEvent(event)
}

func (h *logging) OnError(c *core.Context, err error) {
	h.log(c, "error", errorAttr(err))
	c.FireError(err)
}

func (h *logging) OnWritability(c *core.Context, writable bool) {
	h.log(c, "writability", slog.Bool("writable", writable), slog.Int64("backlog", c.Channel().Backlog()))
}

func (h *logging) OnCloseWrite(c *core.Context) {
	h.log(c, "close write")
	c.CloseWrite()
}

func (h *logging) OnClose(c *core.Context) {
	h.log(c, "close")
	c.Close()
}

func (h *logging) OnInactive(c *core.Context) {
	if cause := c.Channel().Err(); cause != nil {
		h.log(c, "inactive", errorAttr(cause))
	} else {
		h.log(c, "inactive")
	}
}

func (h *logging) enabled() bool { return h.logger.Enabled(context.Background(), h.level) }

func (h *logging) log(c *core.Context, event string, attrs ...slog.Attr) {
	if h.enabled() {
		ends := []slog.Attr{addrAttr("local", c.Channel().LocalAddr()), addrAttr("remote", c.Channel().RemoteAddr())}
		h.logger.LogAttrs(context.Background(), h.level, event, append(ends, attrs...)...)
	}
}

func (h *logging) logMessage(c *core.Context, event string, msg any) {
	if !h.enabled() {
		return
	}
	switch m := msg.(type) {
	case *core.Buffer:
		h.log(c, event, dataAttrs(m.Bytes())...)
	case []byte:
		h.log(c, event, dataAttrs(m)...)
	case string:
		h.log(c, event, dataAttrs(m)...)
	case *core.Datagram:
		h.log(c, event, append(dataAttrs(m.Data), addrAttr("peer", m.Addr))...)
	case core.FileRegion:
		h.log(c, event, typeAttr(m), slog.Int64("bytes", m.Length))
	default:
		h.log(c, event, typeAttr(m))
	}
}

func dataAttrs[S string | []byte](data S) []slog.Attr {
	return []slog.Attr{slog.Int("bytes", len(data)), slog.String("data", excerpt(data, maxLoggedData))}
}

func typeAttr(value any) slog.Attr { return slog.String("type", fmt.Sprintf("%T", value)) }

func errorAttr(err error) slog.Attr {
	return slog.String("error", excerpt(err.Error(), maxLoggedError))
}

// addrAttr escapes too, since a peer chooses the name of its Unix socket.
func addrAttr(key string, addr net.Addr) slog.Attr {
	if addr == nil {
		return slog.Attr{}
	}
	return slog.String(key, excerpt(addr.String(), maxLoggedError))
}

// excerpt escapes by itself, because a slog handler need not.
func excerpt[S string | []byte](text S, limit int) string {
	quoted := strconv.QuoteToASCII(string(text[:min(len(text), limit)]))
	quoted = quoted[1 : len(quoted)-1]
	if len(text) > limit {
		return quoted + "..."
	}
	return quoted
}
