// This file owns the server's end of HTTP/1.1: which requests await an answer, what may be
// read and written next, and when the connection ends. Server and ServerCodec both drive it.

package http1

import (
	"bytes"

	"github.com/gyre/gyre/codec/internal/settings"
	"github.com/gyre/gyre/core"
)

// A connStage only grows.
type connStage uint8

const (
	connOpen     connStage = iota
	connLastRead           // the latest request ends the connection, or is bad; later input is dropped
	connSwitched           // an answer has left HTTP
	connSpent              // the last answer has ended, so the driver should close the channel
	connClosed
)

type serverMachine struct {
	c      *core.Context
	limits *settings.Settings
	in     input
	parser parser
	framer framer
	// asked has the terms of each request whose answer has not ended, oldest first.
	asked []terms
	// fault is what is wrong with the latest request. It is refused in its turn.
	fault    *ProtocolError
	stage    connStage
	draining bool // the group is shutting down
}

// OnEvent accepts a FIN without TLS's close_notify, since a request marks its own end.
func (m *serverMachine) OnEvent(c *core.Context, event any) { m.in.event(c, event) }

// undecided reports whether the latest request asks to leave HTTP and is unanswered.
// Until its answer nobody knows which protocol the bytes behind it are in.
func (m *serverMachine) undecided() bool {
	return m.fault == nil && len(m.asked) > 0 && m.asked[len(m.asked)-1].maySwitch()
}

// readHead consumes n bytes of p, and reports whether they end a good head, for which h then
// points into p. waiting is how many requests have waited behind an unanswered one, with this.
func (m *serverMachine) readHead(p []byte, h *head, waiting int) (n int, done bool) {
	switch {
	case m.undecided():
		return 0, false
	case m.stage != connOpen:
		return len(p), false
	}
	n, done, err := m.parser.readRequest(p, h, m.limits)
	if done && waiting > m.limits.MaxPipelined {
		err = tooManyPipelined(m.limits.MaxPipelined)
	}
	switch {
	case err != nil:
		m.refuseHead(p, err)
		return len(p), false
	case done && h.close:
		m.stage = connLastRead
	}
	if done {
		m.asked = append(m.asked, h.terms)
	}
	return n, done
}

// refuseHead is refuse for a request that starts with p, and has not been passed on.
func (m *serverMachine) refuseHead(p []byte, fault *ProtocolError) {
	m.asked = append(m.asked, terms{headOnly: bytes.HasPrefix(bytes.TrimLeft(p, "\r\n"), []byte("HEAD "))})
	m.refuse(fault)
}

// refuse ends the connection for a fault of the latest request, once the earlier ones have
// been answered. It sends no status if the program has begun to answer that request.
func (m *serverMachine) refuse(fault *ProtocolError) {
	m.fault, m.parser, m.stage = fault, parser{}, max(m.stage, connLastRead)
	if len(m.asked) > 1 {
		return
	}
	if len(m.asked) == 1 && !m.framer.open {
		m.c.WriteBytes(appendRefusal(nil, fault, m.asked[0], m.c.Loop().Now()))
	}
	m.fail(fault)
}

// fail ends the connection after what has been written.
func (m *serverMachine) fail(cause error) {
	m.stage = connClosed
	m.c.Fail(cause)
	m.resetIfUnframed(cause)
}

// resetIfUnframed is for a connection that ends inside an answer. If that has no framing, the
// client would take a FIN for its end.
func (m *serverMachine) resetIfUnframed(cause error) {
	if m.framer.open && m.framer.framing == framingUntilClose {
		m.c.Channel().Abort(cause)
	}
}

// appendHead appends the head of the next response, unless it is an interim one that the
// client cannot take. last makes a final one end the connection.
func (m *serverMachine) appendHead(b []byte, line responseLine, h *Header, last bool) ([]byte, error) {
	switch {
	case m.framer.open:
		return b, errHeadTooSoon
	case len(m.asked) == 0:
		return b, invalid("a response was written, but no request awaits one")
	}
	asked := m.asked[0]
	asked.close = asked.close || last || m.draining && len(m.asked) == 1
	encoded, framer, err := appendResponse(b, line, h, &asked)
	switch {
	case err != nil:
		return b, err
	case asked.switchedBy(line.status):
		m.stage, m.asked = connSwitched, nil
	case line.status >= 200:
		m.framer, m.asked[0] = framer, asked
		m.framer.open = true
	case asked.http10:
		return b, nil
	}
	return encoded, nil
}

// answered follows the end of a final response.
func (m *serverMachine) answered() {
	asked := m.asked[0]
	if len(m.asked) == 1 {
		m.asked = m.asked[:0] // the next request uses the same memory
	} else {
		m.asked = m.asked[1:]
	}
	if asked.close {
		m.stage = max(m.stage, connSpent)
	} else if m.fault != nil {
		m.refuse(m.fault)
	}
}

func (m *serverMachine) close() {
	m.stage = connClosed
	m.c.Close()
}
