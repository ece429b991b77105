package main

import (
	"context"
	"net"
	"net/netip"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/gyre/gyre/core"
)

const (
	// acceptQueue is how many connections may wait at a listener.
	acceptQueue = 1024
	// fineWait is the wait below which to poll. A loop's timers must be finer
	// than a millisecond, and Go's own may not be.
	fineWait = 250 * time.Microsecond
)

// A network is the [core.Transport]. For brevity one lock guards all of it, and
// any change wakes everyone who waits.
type network struct {
	mu        sync.Mutex
	changed   sync.Cond
	listeners map[netip.AddrPort]*listener
	lastPort  uint16
}

func newNetwork() *network {
	n := &network{listeners: map[netip.AddrPort]*listener{}}
	n.changed.L = &n.mu
	return n
}

func (n *network) update(change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change()
	n.changed.Broadcast()
}

// await, with the lock held, waits for a condition and reports whether it came
// in time. The deadline may be zero for none, and may move during the wait.
func (n *network) await(deadline *time.Time, condition func() bool) bool {
	for !condition() {
		switch left := time.Until(*deadline); {
		case deadline.IsZero():
			n.changed.Wait()
		case left <= 0:
			return false
		case left < fineWait:
			n.mu.Unlock()
			runtime.Gosched()
			n.mu.Lock()
		default:
			alarm := time.AfterFunc(left, func() { n.update(func() {}) })
			n.changed.Wait()
			alarm.Stop()
		}
	}
	return true
}

// withPort replaces port 0 with one that no listener has.
func (n *network) withPort(addr netip.AddrPort) netip.AddrPort {
	for range 1 << 16 {
		if addr.Port() != 0 {
			break
		}
		n.lastPort++
		if next := netip.AddrPortFrom(addr.Addr(), n.lastPort); n.listeners[next] == nil {
			addr = next
		}
	}
	return addr
}

func parse(ctx context.Context, kind, address string) (netip.AddrPort, error) {
	if kind != "tcp" {
		return netip.AddrPort{}, net.UnknownNetworkError(kind)
	}
	addr, err := netip.ParseAddrPort(address)
	if err != nil {
		return addr, &net.AddrError{Err: err.Error(), Addr: address}
	}
	return addr, ctx.Err()
}

func (n *network) Listen(ctx context.Context, kind, address string, _ core.SocketOptions) (net.Listener, error) {
	addr, err := parse(ctx, kind, address)
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: kind, Err: err}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	l := &listener{network: n, addr: n.withPort(addr)}
	if n.listeners[l.addr] != nil {
		return nil, &net.OpError{Op: "listen", Net: kind, Addr: l.Addr(), Err: syscall.EADDRINUSE}
	}
	n.listeners[l.addr] = l
	return l, nil
}

func (n *network) Dial(ctx context.Context, kind, address string, _ core.SocketOptions) (net.Conn, error) {
	to, err := parse(ctx, kind, address)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: kind, Err: err}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	l := n.listeners[to]
	if l == nil || len(l.waiting) >= acceptQueue {
		return nil, &net.OpError{Op: "dial", Net: kind, Addr: net.TCPAddrFromAddrPort(to), Err: syscall.ECONNREFUSED}
	}
	client := &conn{network: n, addr: n.withPort(netip.AddrPortFrom(to.Addr(), 0))}
	client.peer = &conn{network: n, addr: to, peer: client}
	l.waiting = append(l.waiting, client.peer)
	n.changed.Broadcast()
	return client, nil
}

// A listener is a [net.Listener].
type listener struct {
	network *network
	addr    netip.AddrPort
	waiting []*conn
	closed  bool
}

func (l *listener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.addr) }

func (l *listener) Accept() (net.Conn, error) {
	l.network.mu.Lock()
	defer l.network.mu.Unlock()
	l.network.await(&time.Time{}, func() bool { return l.closed || len(l.waiting) > 0 })
	if l.closed {
		return nil, net.ErrClosed
	}
	c := l.waiting[0]
	l.waiting[0], l.waiting = nil, l.waiting[1:]
	return c, nil
}

// Close frees the address, and resets the connections that were never accepted.
func (l *listener) Close() error {
	l.network.update(func() {
		if !l.closed {
			delete(l.network.listeners, l.addr)
		}
		for _, c := range l.waiting {
			c.closed, c.peer.wasReset = true, true
		}
		l.closed, l.waiting = true, nil
	})
	return nil
}
