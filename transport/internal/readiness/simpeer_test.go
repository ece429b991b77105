//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package readiness_test

// This file owns the far end of a simulated connection, which may speak TLS.

import (
	"crypto/tls"
	"io"
	"net"
	"sync/atomic"
	"time"
)

// A peer acts on one socket of the kernel. Only the script's goroutine calls it.
type peer struct {
	kernel    *kernel
	socket    *socket
	connected bool
	finished  bool
	sent      []byte

	secure     *tls.Conn // nil on a plain connection
	handshaken atomic.Bool
}

func (p *peer) connect(s *simulation) {
	p.connected = true
	p.kernel.change(func() { p.kernel.waiting = append(p.kernel.waiting, p.socket) })
	if s.secure != nil {
		// The virtual clock stands years before any certificate was made.
		p.secure = tls.Client(&wireConn{kernel: p.kernel, socket: p.socket},
			&tls.Config{InsecureSkipVerify: true, CurvePreferences: []tls.CurveID{tls.X25519}})
		s.handshakes.Go(func() { p.handshaken.Store(p.secure.Handshake() == nil) })
	}
}

// ready reports whether the peer can send anything but a handshake.
func (p *peer) ready() bool { return !p.finished && (p.secure == nil || p.handshaken.Load()) }

func (p *peer) send(size int) {
	for range size {
		p.sent = append(p.sent, byte(len(p.sent)%251))
	}
	var to io.Writer = &wireConn{kernel: p.kernel, socket: p.socket}
	if p.secure != nil {
		to = p.secure
	}
	_, _ = to.Write(p.sent[len(p.sent)-size:]) // the wire takes everything
}

// take reads and acknowledges bytes, which makes room for as many.
func (p *peer) take(size int) {
	p.kernel.change(func() {
		if s := p.socket; !s.wasReset {
			s.room, s.unacked = min(s.room+size, 1<<30), max(s.unacked-size, 0)
		}
	})
}

func (p *peer) finish() {
	if p.finished = true; p.secure != nil {
		_ = p.secure.CloseWrite() // the wire takes everything
	}
	p.kernel.change(func() { p.socket.peerFIN = true })
}

func (p *peer) reset() {
	p.finished = true
	p.kernel.change(func() { p.socket.wasReset = true })
}

// got returns all that the peer has been sent, and whether that ended in a way
// that it would take for a clean end. It waits for the socket to close.
func (p *peer) got() (stream []byte, clean bool) {
	if p.secure == nil {
		return p.socket.wire, p.socket.sentFIN || !p.socket.aborted && !p.socket.wasReset
	}
	if !p.handshaken.Load() {
		return nil, false
	}
	stream, err := io.ReadAll(p.secure)
	return stream, err == nil
}

// A wireConn is a socket as its peer sees it.
type wireConn struct {
	net.Conn // crypto/tls calls only the methods below
	kernel   *kernel
	socket   *socket
	read     int
}

func (c *wireConn) Read(p []byte) (int, error) {
	k, s := c.kernel, c.socket
	k.mu.Lock()
	defer k.mu.Unlock()
	for c.read == len(s.wire) && !s.closed && !k.over {
		k.output.Wait()
	}
	if c.read == len(s.wire) {
		return 0, net.ErrClosed // so that only close_notify is a clean end
	}
	n := copy(p, s.wire[c.read:])
	c.read += n
	return n, nil
}

func (c *wireConn) Write(p []byte) (int, error) {
	c.kernel.change(func() {
		if !c.socket.wasReset {
			c.socket.inbound = append(c.socket.inbound, p...)
		}
	})
	return len(p), nil
}

func (c *wireConn) SetWriteDeadline(time.Time) error { return nil }
