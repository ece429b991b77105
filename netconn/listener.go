package netconn

import (
	"context"
	"errors"
	"net"
	"sync"

	"github.com/gyre/gyre/core"
)

// Accepting pauses at maxUnaccepted connections, and goes on at half of that.
const maxUnaccepted = 64

// A Listener is a [net.Listener] whose connections are [*Conn]. Any goroutine
// may call its methods.
type Listener struct {
	group    *core.Group
	mu       sync.Mutex
	listener *core.Listener // nil until Listen returns
	arrived  sync.Cond
	waiting  []*Conn
	resume   func()
	ended    bool // it accepts no more, after Close or the group's shutdown
	closed   bool
}

// Listen listens as [core.Group.Listen] does. initialize, unless nil, adds the
// handlers that stand between each socket and its connection. Any goroutine but
// the group's loops may call it.
func Listen(ctx context.Context, group *core.Group, network, address string, initialize core.Initializer, options ...core.ChannelOption) (*Listener, error) {
	if err := requireStream(network); err != nil {
		return nil, err
	}
	l := &Listener{group: group}
	l.arrived.L = &l.mu
	listener, err := group.Listen(ctx, network, address, func(ch *core.Channel) error {
		_, err := wrap(ch, initialize, l)
		return err
	}, options...)
	if err != nil {
		l.end()
		return nil, err
	}
	l.mu.Lock()
	l.listener = listener
	l.mu.Unlock()
	listener.Closed().OnComplete(func(struct{}, error) { l.end() })
	return l, nil
}

// offer is called on the connection's loop.
func (l *Listener) offer(c *Conn) {
	if !l.enqueue(c) {
		c.refuse()
	}
}

func (l *Listener) enqueue(c *Conn) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended {
		return false
	}
	l.waiting = append(l.waiting, c)
	if len(l.waiting) >= maxUnaccepted && l.resume == nil && l.listener != nil {
		l.resume = l.listener.Pause()
	}
	l.arrived.Signal()
	return true
}

// refuse resets a connection that nobody will accept, as a kernel does.
func (c *Conn) refuse() { c.ch.Abort(net.ErrClosed) }

// Accept implements [net.Listener]. Once the listener has been closed, by Close
// or by its group's shutdown, it fails with [net.ErrClosed].
func (l *Listener) Accept() (net.Conn, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.waiting) == 0 {
		if l.ended {
			return nil, l.opError("accept", net.ErrClosed)
		}
		if l.group.InEventLoop() {
			return nil, l.opError("accept", core.ErrOnLoop)
		}
		l.arrived.Wait()
	}
	c := l.waiting[0]
	l.waiting[0], l.waiting = nil, l.waiting[1:]
	if len(l.waiting) <= maxUnaccepted/2 {
		callOnce(&l.resume)
	}
	return c, nil
}

// Addr returns the address that the listener is bound to.
func (l *Listener) Addr() net.Addr { return l.listener.Addr() }

// Close resets the connections that have not been accepted, and leaves the
// others open. The address is free when it returns, unless it is called on one
// of the group's loops, where it does not wait.
func (l *Listener) Close() error {
	l.mu.Lock()
	again := l.closed
	l.closed = true
	l.mu.Unlock()
	l.end()
	_, err := l.listener.Close().Wait(context.Background())
	switch {
	case again:
		return l.opError("close", net.ErrClosed)
	case err == nil || errors.Is(err, core.ErrOnLoop):
		return nil
	}
	return l.opError("close", err)
}

func (l *Listener) end() {
	l.mu.Lock()
	unaccepted := l.waiting
	l.waiting, l.ended = nil, true
	l.arrived.Broadcast()
	l.mu.Unlock()
	for _, c := range unaccepted {
		c.refuse()
	}
}

func (l *Listener) opError(op string, err error) error {
	return &net.OpError{Op: op, Net: l.Addr().Network(), Addr: l.Addr(), Err: err}
}
