// This file owns the ways in which a handler leaves HTTP: a hijack, an upgrade and a CONNECT.

package nethttp

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"sync"

	"github.com/gyre/gyre/codec/http1"
)

// switches reports whether the status that has been set ends HTTP on the connection or stream.
func (w *response) switches() bool {
	return w.status == http.StatusSwitchingProtocols || w.method == http.MethodConnect && w.status/100 == 2
}

// switchProtocols sends the head that ends HTTP, and opens the tunnel.
func (w *response) switchProtocols() error {
	t, fields := w.lazyTunnel(), w.out.Header()
	agreed := w.in.Version() == "HTTP/1.1" && w.in.Header().Has("Upgrade") && fields.Has("Upgrade")
	if agreed || w.style != overHTTP1 || w.status != http.StatusSwitchingProtocols {
		return t.open(w.out.Upgrade)
	}
	// The exchange refuses a 101 that breaks the rules of an upgrade, but net/http sends it.
	head := []byte("HTTP/1.1 101 Switching Protocols\r\n")
	for name, value := range fields.All() {
		head = fmt.Appendf(head, "%s: %s\r\n", name, value)
	}
	if err := t.open(w.out.Hijack); err != nil {
		return err
	}
	_, err := t.Write(append(head, "\r\n"...))
	return err
}

// hijackable is the writer of a request that can be hijacked. Handlers learn that by a type
// assertion, so the writer of any other request must lack the method.
type hijackable struct{ *response }

func (h hijackable) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	w := h.response
	if w.owner.Swap(ownedElsewhere) == ownedElsewhere {
		return nil, nil, http.ErrHijacked
	}
	if w.status != 0 {
		if err := w.drain(nil); err != nil {
			return nil, nil, err
		}
	}
	var conn net.Conn
	switch t := w.lazyTunnel(); {
	case w.switches():
		conn = t.conn
	case w.style == upgradeOverHTTP2 && w.status == 0:
		conn = &headCatcher{tunnel: t}
	case w.style == upgradeOverHTTP2:
		w.owner.Store(ownedHere)
		return nil, nil, fmt.Errorf("nethttp: a stream that was refused its upgrade cannot be hijacked: %w", http.ErrNotSupported)
	default:
		if err := t.open(w.out.Hijack); err != nil {
			return nil, nil, err
		}
		conn = t.conn
	}
	return conn, bufio.NewReadWriter(bufio.NewReader(conn), bufio.NewWriter(conn)), nil
}

// showAsUpgrade rewrites an extended CONNECT (RFC 8441) as the request of HTTP/1.1 that it
// stands for. Browsers send one to any server that allows it, and handlers know only the other.
func showAsUpgrade(r *http.Request) {
	r.Method, r.Proto, r.ProtoMajor, r.ProtoMinor = http.MethodGet, "HTTP/1.1", 1, 1
	r.Header["Connection"] = []string{"Upgrade"}
	if r.Header.Get("Upgrade") == "websocket" {
		var key [16]byte
		_, _ = rand.Read(key[:]) // it never fails
		r.Header.Set("Sec-WebSocket-Key", base64.StdEncoding.EncodeToString(key[:]))
	}
}

// statusForStream translates the answer to an upgrade that came as an extended CONNECT. A 2xx
// says in HTTP/1.1 that the upgrade was ignored, but in HTTP/2 that it was accepted.
func statusForStream(status int) int {
	if status/100 == 2 {
		return http.StatusNotImplemented
	}
	return status
}

// maxCaught limits the head that a handler writes by hand to a hijacked stream.
const maxCaught = 64 << 10

// A headCatcher is a hijacked stream whose handler is about to write a head of HTTP/1.1 by
// hand. It answers the request as that head says, and passes on the bytes that follow.
type headCatcher struct {
	*tunnel
	writing sync.Mutex
	caught  []byte
}

func (c *headCatcher) Write(p []byte) (int, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	if c.isSettled() {
		return c.tunnel.Write(p)
	}
	c.caught = append(c.caught, p...)
	whole := bytes.Contains(c.caught, []byte("\n\r\n")) || bytes.Contains(c.caught, []byte("\n\n"))
	if !whole && len(c.caught) < maxCaught {
		return len(p), nil
	}
	if err := c.answer(); err != nil {
		c.fail(err)
		c.response.out.Abort(err)
		return 0, err
	}
	return len(p), nil
}

func (c *headCatcher) answer() error {
	out, rest := c.response.out, bufio.NewReaderSize(bytes.NewReader(c.caught), len(c.caught))
	c.caught = nil
	head, err := http.ReadResponse(rest, nil)
	if err != nil {
		return fmt.Errorf("%w: the head written to a hijacked stream: %w", http1.ErrInvalidMessage, err)
	}
	following, _ := rest.Peek(rest.Buffered())
	copyFields(out.Header(), head.Header, nil)
	if head.StatusCode != http.StatusSwitchingProtocols {
		c.fail(net.ErrClosed)
		return out.Respond(statusForStream(head.StatusCode), following)
	}
	if err := c.open(out.Upgrade); err != nil {
		return err
	}
	_, err = c.tunnel.Write(following)
	return err
}

func (c *headCatcher) Close() error {
	c.response.out.Abort(net.ErrClosed) // this does nothing once the request has been answered
	return c.tunnel.Close()
}
