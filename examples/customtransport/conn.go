package main

import (
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"
)

// capacity is what a connection holds in each direction. Without a limit a slow
// reader would never push back on its writer.
const capacity = 64 << 10

// A conn is one end of a connection. A loop uses the calls that never block.
// The rest make it a [net.Conn], which the suite drives as the far end.
type conn struct {
	network *network
	addr    netip.AddrPort
	peer    *conn

	// The network's lock guards these.
	input                       []byte
	sentFIN, closed, wasReset   bool
	readDeadline, writeDeadline time.Time
}

func (c *conn) canRead() bool { return len(c.input) > 0 || c.peer.sentFIN || c.closed || c.wasReset }

func (c *conn) canWrite() bool { return len(c.peer.input) < capacity || c.sentFIN || c.peer.closed }

func (c *conn) tryRead(p []byte) (n int, err error) {
	c.network.update(func() {
		switch {
		case c.closed:
			err = net.ErrClosed
		case len(c.input) > 0:
			n = copy(p, c.input)
			if c.input = c.input[n:]; len(c.input) == 0 {
				c.input = nil // an idle connection holds no buffer
			}
		case c.wasReset:
			err = syscall.ECONNRESET
		case c.peer.sentFIN:
			err = io.EOF
		}
	})
	return n, err
}

func (c *conn) tryWrite(p []byte) (n int, err error) {
	c.network.update(func() {
		switch {
		case c.sentFIN:
			err = net.ErrClosed
		case c.peer.closed:
			err = syscall.ECONNRESET
		default:
			n = min(len(p), capacity-len(c.peer.input))
			c.peer.input = append(c.peer.input, p[:n]...)
		}
	})
	return n, err
}

// end closes the connection. As in TCP, leaving input unread resets it.
func (c *conn) end(reset bool) error {
	c.network.update(func() {
		c.peer.wasReset = c.peer.wasReset || reset || len(c.input) > 0
		c.closed, c.sentFIN, c.input = true, true, nil
	})
	return nil
}

func (c *conn) Close() error { return c.end(false) }

func (c *conn) CloseWrite() error {
	c.network.update(func() { c.sentFIN = true })
	return nil
}

func (c *conn) Read(p []byte) (n int, err error) {
	for n == 0 && err == nil && len(p) > 0 {
		if err = c.await(&c.readDeadline, c.canRead); err == nil {
			n, err = c.tryRead(p)
		}
	}
	return n, err
}

func (c *conn) Write(p []byte) (sent int, err error) {
	for sent < len(p) && err == nil {
		if err = c.await(&c.writeDeadline, c.canWrite); err == nil {
			var n int
			n, err = c.tryWrite(p[sent:])
			sent += n
		}
	}
	return sent, err
}

func (c *conn) await(deadline *time.Time, condition func() bool) error {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	if !c.network.await(deadline, condition) {
		return os.ErrDeadlineExceeded
	}
	return nil
}

func (c *conn) LocalAddr() net.Addr  { return net.TCPAddrFromAddrPort(c.addr) }
func (c *conn) RemoteAddr() net.Addr { return c.peer.LocalAddr() }

func (c *conn) SetDeadline(t time.Time) error {
	c.network.update(func() { c.readDeadline, c.writeDeadline = t, t })
	return nil
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.network.update(func() { c.readDeadline = t })
	return nil
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	c.network.update(func() { c.writeDeadline = t })
	return nil
}
