// This file owns a tunnel: the connection or stream that a handler has once it has left HTTP.

package nethttp

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/netconn"
)

// A tunnel is a [net.Conn] that exists before the exchange has handed its channel over. Over
// HTTP/2 that happens only with the answer, and a handler may hold the tunnel earlier. Reads
// and writes wait for it.
type tunnel struct {
	response *response
	settled  chan struct{} // closed once conn or err is set

	mu              sync.Mutex
	conn            *netconn.Conn
	err             error
	readBy, writeBy time.Time // deadlines that were set before conn was
}

// lazyTunnel returns the response's tunnel, which it makes on the first call.
func (w *response) lazyTunnel() *tunnel {
	w.tunnel.CompareAndSwap(nil, &tunnel{response: w, settled: make(chan struct{})})
	return w.tunnel.Load()
}

// open takes the channel from the exchange by its Upgrade or Hijack.
func (t *tunnel) open(take func(core.Initializer) *core.Future[*core.Channel]) error {
	w := t.response
	if w.style != overHTTP1 {
		w.out.Header().Del("Sec-WebSocket-Accept") // it answers a key that the client never sent
	}
	watch := w.drainWatch()
	var conn *netconn.Conn
	ch, err := take(func(ch *core.Channel) (err error) {
		err = ch.Pipeline().Add(watch)
		if err == nil {
			conn, err = netconn.Wrap(ch)
		}
		return err
	}).Wait(context.Background())
	if err != nil {
		t.fail(err)
		return err
	}
	if w.style == tunnelOverHTTP2 {
		ch.Closed().OnComplete(func(struct{}, error) { w.ctx.end() })
	}
	t.settle(conn, nil)
	return nil
}

func (t *tunnel) fail(err error) { t.settle(nil, err) }

func (t *tunnel) settle(conn *netconn.Conn, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.isSettled() {
		if conn != nil {
			_ = conn.Close() // the tunnel was closed meanwhile
		}
		return
	}
	t.conn, t.err = conn, err
	if conn != nil {
		_ = conn.SetReadDeadline(t.readBy) // a connection that has closed says so when it is used
		_ = conn.SetWriteDeadline(t.writeBy)
	}
	close(t.settled)
}

// isSettled reports whether the wait for the channel is over, whatever came of it.
func (t *tunnel) isSettled() bool {
	select {
	case <-t.settled:
		return true
	default:
		return false
	}
}

// await waits until the tunnel has its channel, or never will.
func (t *tunnel) await() error {
	if !t.isSettled() {
		defer t.response.whenGone(func() { t.fail(net.ErrClosed) })()
		<-t.settled
	}
	return t.err
}

func (t *tunnel) Read(p []byte) (int, error) {
	if err := t.await(); err != nil {
		return 0, err
	}
	return t.conn.Read(p)
}

func (t *tunnel) Write(p []byte) (int, error) {
	if err := t.await(); err != nil {
		return 0, err
	}
	return t.conn.Write(p)
}

func (t *tunnel) Close() error {
	t.fail(net.ErrClosed)
	if t.conn == nil {
		return nil
	}
	return t.conn.Close()
}

func (t *tunnel) LocalAddr() net.Addr  { return t.response.in.Channel().LocalAddr() }
func (t *tunnel) RemoteAddr() net.Addr { return t.response.in.Channel().RemoteAddr() }

func (t *tunnel) SetDeadline(at time.Time) error {
	if err := t.SetReadDeadline(at); err != nil {
		return err
	}
	return t.SetWriteDeadline(at)
}

func (t *tunnel) SetReadDeadline(at time.Time) error {
	return t.setDeadline(&t.readBy, at, (*netconn.Conn).SetReadDeadline)
}

func (t *tunnel) SetWriteDeadline(at time.Time) error {
	return t.setDeadline(&t.writeBy, at, (*netconn.Conn).SetWriteDeadline)
}

func (t *tunnel) setDeadline(kept *time.Time, at time.Time, set func(*netconn.Conn, time.Time) error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.conn == nil {
		*kept = at
		return nil
	}
	return set(t.conn, at)
}

// tunnelBody is the body of a CONNECT over HTTP/2. Closing it leaves the answer open.
type tunnelBody struct{ *tunnel }

func (tunnelBody) Close() error { return nil }
