package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/gyre/gyre/core"
)

// Info declares what memory cannot do. Core refuses those calls, and the suite
// skips their cases.
func (*network) Info() core.TransportInfo {
	const datagrams = core.CapDatagrams | core.CapUnixDatagrams | core.CapExclusiveUDP | core.CapUDPBackpressure
	return core.TransportInfo{Name: "memory", Lacks: core.CapOSSockets | datagrams}
}

func (n *network) NewLoop(loop *core.Loop) (core.Driver, error) {
	return &driver{Loop: loop, network: n, buffer: make([]byte, capacity)}, nil
}

// A driver is the transport's loop. Embedding core's gives it tasks, timers and
// shutdown, so it only waits, wakes and moves bytes. As it is a [core.Poller],
// core runs it.
type driver struct {
	*core.Loop
	network *network
	sources []source
	ready   []source
	buffer  []byte // every channel reads into it
	woken   bool   // under the network's lock
}

// A source is an endpoint or an acceptor.
type source interface {
	// isReady is called with the network's lock held.
	isReady() bool
	// serve reports to a link. That runs handlers, so the lock is not held.
	serve()
}

// Wait looks at every source, as select(2) does. It calls no link.
func (d *driver) Wait(timeout time.Duration) (int, error) {
	var deadline time.Time
	if timeout >= 0 {
		deadline = time.Now().Add(timeout)
	}
	d.network.mu.Lock()
	defer d.network.mu.Unlock()
	d.network.await(&deadline, func() bool {
		for _, s := range d.sources {
			if s.isReady() {
				d.ready = append(d.ready, s)
			}
		}
		return d.woken || len(d.ready) > 0
	})
	d.woken = false
	return len(d.ready), nil
}

// Dispatch serves each source once, so that none can starve the others.
func (d *driver) Dispatch() {
	for _, s := range d.ready {
		s.serve()
	}
	clear(d.ready)
	d.ready = d.ready[:0]
}

// Wake leaves a mark, since it must also end a Wait that has yet to begin.
func (d *driver) Wake() { d.network.update(func() { d.woken = true }) }

// Rebuild has no kernel poller to replace.
func (*driver) Rebuild() error { return nil }

func (*driver) Release() error { return nil }

func (d *driver) remove(gone source) {
	d.sources = slices.DeleteFunc(d.sources, func(s source) bool { return s == gone })
}

func (d *driver) Attach(socket io.Closer, link core.Link) (core.Endpoint, error) {
	c, ok := socket.(*conn)
	if !ok || c.network != d.network {
		return nil, fmt.Errorf("a %T is not a connection of this memory network: %w", socket, errors.ErrUnsupported)
	}
	e := &endpoint{conn: c, driver: d, link: link}
	d.sources = append(d.sources, e)
	return e, nil
}

// An endpoint joins a connection to its channel. Its addresses and CloseWrite
// are the connection's.
type endpoint struct {
	*conn
	driver   *driver
	link     core.Link
	reading  bool
	owesSent bool
}

func (e *endpoint) SetReading(on bool) { e.reading = on }

// Send takes what fits. After a short send it owes the link one Sent.
func (e *endpoint) Send(chunks [][]byte) (sent int, err error) {
	for _, chunk := range chunks {
		n, err := e.tryWrite(chunk)
		if sent += n; n < len(chunk) {
			e.owesSent = err == nil
			return sent, err
		}
	}
	return sent, nil
}

// Unacked lets a close finish early: what was sent is with the peer already.
func (*endpoint) Unacked() (int, error) { return 0, nil }

// Close clears both flags, so that a Dispatch under way leaves the link alone.
func (e *endpoint) Close(reset bool) error {
	e.reading, e.owesSent = false, false
	e.driver.remove(e)
	return e.end(reset)
}

func (e *endpoint) isReady() bool { return e.reading && e.canRead() || e.owesSent && e.canWrite() }

func (e *endpoint) serve() {
	if e.owesSent {
		e.owesSent = false
		e.link.Sent(0, nil) // "offer it again", which does no harm if there is still no room
	}
	if !e.reading {
		return
	}
	switch n, err := e.tryRead(e.driver.buffer); {
	case n > 0:
		e.link.Received(e.driver.buffer[:n])
		e.link.BatchEnded()
	case err != nil:
		e.link.ReadFailed(err)
	}
}

func (d *driver) AttachListener(socket net.Listener, link core.ListenerLink) (core.Acceptor, error) {
	l, ok := socket.(*listener)
	if !ok || l.network != d.network {
		return nil, fmt.Errorf("a %T is not a listener of this memory network: %w", socket, errors.ErrUnsupported)
	}
	a := &acceptor{listener: l, driver: d, link: link}
	d.sources = append(d.sources, a)
	return a, nil
}

// An acceptor joins a listener to core's.
type acceptor struct {
	listener  *listener
	driver    *driver
	link      core.ListenerLink
	accepting bool
}

func (a *acceptor) SetAccepting(on bool) { a.accepting = on }

func (a *acceptor) Close() error {
	a.accepting = false
	a.driver.remove(a)
	return a.listener.Close()
}

func (a *acceptor) isReady() bool { return a.accepting && len(a.listener.waiting) > 0 }

func (a *acceptor) serve() {
	if !a.accepting {
		return
	}
	// This cannot block: a connection waits, and only this loop takes them.
	if c, err := a.listener.Accept(); err == nil {
		a.link.Accepted(c)
	}
}
