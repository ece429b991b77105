package netconn

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/gyre/gyre/core"
)

// writeSize is how far a write may take the backlog past the high watermark.
const writeSize = 64 << 10

// A Conn is a [net.Conn] at the tail of a stream channel's pipeline. Any
// goroutine may call its methods. Its errors are [io.EOF] or a [*net.OpError].
type Conn struct {
	ch       *core.Channel
	accepter *Listener // nil unless a listener is to hand it out

	writeMu  sync.Mutex // keeps each write in one piece
	outgoing core.Buffer
	promised bool // the last write succeeded, so Close has to see its bytes sent

	mu            sync.Mutex
	closed        bool
	readable      sync.Cond
	in            input
	release       func()
	readDeadline  deadline
	writeDeadline deadline
	writeClosed   bool
	writing       context.Context // nil until a write needs it, and once it has ended
	stopWriting   context.CancelFunc
}

// Dial connects as [core.Group.Dial] does, on "tcp", "tcp4", "tcp6" or "unix".
// initialize, unless nil, adds the handlers that stand between the socket and
// the connection. Any goroutine but the group's loops may call it.
func Dial(ctx context.Context, group *core.Group, network, address string, initialize core.Initializer, options ...core.ChannelOption) (*Conn, error) {
	if err := requireStream(network); err != nil {
		return nil, err
	}
	var conn *Conn
	_, err := group.Dial(ctx, network, address, func(ch *core.Channel) (err error) {
		conn, err = wrap(ch, initialize, nil)
		return err
	}, options...)
	if err != nil {
		return nil, err
	}
	return conn, nil
}

// Wrap adds a connection at the tail of a stream channel's pipeline. It reads
// the bytes that the other handlers pass on, and its writes go through them.
//
// So that no input slips past, only the channel's loop may call it: from an
// initializer, or from a handler once its own part of the protocol is over.
func Wrap(ch *core.Channel) (*Conn, error) {
	if !ch.Loop().InEventLoop() {
		return nil, errors.New("gyre: netconn.Wrap was called off the channel's loop: call it from an initializer or a handler")
	}
	if local := ch.LocalAddr(); local != nil {
		if err := requireStream(local.Network()); err != nil {
			return nil, err
		}
	}
	return wrap(ch, nil, nil)
}

func requireStream(network string) error {
	switch network {
	case "udp", "udp4", "udp6", "unixgram":
		return fmt.Errorf("gyre: netconn takes only streams: %w", net.UnknownNetworkError(network))
	}
	return nil
}

func wrap(ch *core.Channel, initialize core.Initializer, accepter *Listener) (*Conn, error) {
	if initialize != nil {
		if err := initialize(ch); err != nil {
			return nil, err
		}
	}
	c := &Conn{ch: ch, accepter: accepter}
	c.readable.L = &c.mu
	c.readDeadline = deadline{mu: &c.mu, onPassed: c.readable.Broadcast}
	c.writeDeadline = deadline{mu: &c.mu, onPassed: c.interruptWrite}
	if err := ch.Pipeline().Add((*tail)(c)); err != nil {
		return nil, err
	}
	return c, nil
}

// Channel returns the connection's channel, for its attributes, its close
// future or an abort.
func (c *Conn) Channel() *core.Channel { return c.ch }

// LocalAddr returns this end's address.
func (c *Conn) LocalAddr() net.Addr { return c.ch.LocalAddr() }

// RemoteAddr returns the peer's address.
func (c *Conn) RemoteAddr() net.Addr { return c.ch.RemoteAddr() }

// Write implements [net.Conn]. The bytes that it counts have been taken by the
// channel, and are sent even if the deadline then passes.
//
// It enters the pipeline as messages of at most 64 KiB. An encoder frames each by
// itself, and what a handler writes can land between them.
func (c *Conn) Write(p []byte) (int, error) {
	if !c.writeMu.TryLock() {
		if c.onGroupLoop() { // the write in progress may be waiting for this loop
			return 0, c.opError("write", core.ErrOnLoop)
		}
		c.writeMu.Lock()
	}
	defer c.writeMu.Unlock()
	n, err := c.write(p)
	if n > 0 || err != nil {
		c.promised = err == nil
	}
	return n, err
}

func (c *Conn) write(p []byte) (n int, _ error) {
	for {
		ctx, err := c.writeContext()
		if err != nil {
			return n, c.opError("write", err)
		}
		if len(p) == 0 {
			return 0, nil
		}
		piece := p[n:min(n+writeSize, len(p))]
		c.outgoing = *core.NewBuffer(piece)
		err = c.ch.WriteContext(ctx, &c.outgoing)
		c.outgoing = core.Buffer{}
		switch {
		case err == context.Canceled: // writeContext will say why.
		case err != nil:
			return n, c.opError("write", err)
		default:
			n += len(piece)
			if n == len(p) {
				return n, nil
			}
		}
	}
}

// writeContext returns a context that ends when a write must stop waiting, or else
// the reason why no write may start.
func (c *Conn) writeContext() (context.Context, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.closed:
		return nil, net.ErrClosed
	case c.writeDeadline.passed:
		return nil, os.ErrDeadlineExceeded
	case c.writeClosed:
		return nil, syscall.EPIPE
	case c.writing == nil:
		c.writing, c.stopWriting = context.WithCancel(context.Background())
	}
	return c.writing, nil
}

func (c *Conn) interruptWrite() {
	if c.writing != nil {
		c.stopWriting()
		c.writing = nil
	}
}

// SetDeadline implements [net.Conn].
func (c *Conn) SetDeadline(t time.Time) error {
	return c.whileOpen("set", func() {
		c.readDeadline.set(t)
		c.writeDeadline.set(t)
	})
}

// SetReadDeadline implements [net.Conn].
func (c *Conn) SetReadDeadline(t time.Time) error {
	return c.whileOpen("set", func() { c.readDeadline.set(t) })
}

// SetWriteDeadline implements [net.Conn].
func (c *Conn) SetWriteDeadline(t time.Time) error {
	return c.whileOpen("set", func() { c.writeDeadline.set(t) })
}

func (c *Conn) onGroupLoop() bool { return c.ch.Loop().Group().InEventLoop() }

func (c *Conn) whileOpen(op string, change func()) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return c.opError(op, net.ErrClosed)
	}
	change()
	return nil
}

func (c *Conn) opError(op string, err error) error {
	if wrapped, ok := err.(*net.OpError); ok {
		return wrapped
	}
	failure := &net.OpError{Op: op, Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: err}
	if failure.Source != nil {
		failure.Net = failure.Source.Network()
	}
	return failure
}

func callOnce(f *func()) {
	if call := *f; call != nil {
		*f = nil
		call()
	}
}
