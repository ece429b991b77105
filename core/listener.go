package core

// This file owns a listener: accepting, and its reasons to stop for a while.

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gyre/gyre/internal/neterror"
)

const (
	minAcceptRest = 5 * time.Millisecond
	maxAcceptRest = 250 * time.Millisecond
	// acceptLogGap is the least time between two reports of failed accepts.
	acceptLogGap = 10 * time.Second
)

// A Listener accepts connections and makes a channel of each. Any goroutine may
// call its methods.
type Listener struct {
	loop       *Loop
	serving    *Group
	addr       net.Addr
	config     *channelConfig
	initialize Initializer
	closed     *Future[struct{}]
	arrivals   arrivals

	// The rest belongs to the loop.
	acceptor  Acceptor // nil before it is attached and after it is closed
	accepting bool
	pauses    int
	rest      time.Duration
	resting   *Timer
	loggedAt  time.Time
}

// Listen accepts connections on an address, spelled as package net takes it, on
// "tcp", "tcp4", "tcp6" or "unix". ctx limits the call, not the listener.
func (g *Group) Listen(ctx context.Context, network, address string, initialize Initializer, options ...ChannelOption) (*Listener, error) {
	call := neterror.Call{Op: "listen", Network: network, Address: address}
	config, err := g.listenerConfig(network, options)
	if err != nil {
		return nil, call.Misconfigured(err)
	}
	socket, err := g.transport.Listen(ctx, network, address, config.socket)
	if err != nil {
		return nil, call.Failed(err)
	}
	return g.serve(ctx, socket, initialize, config)
}

// AdoptListener is Listen on an existing TCP or Unix listener of package net,
// such as one inherited from a service manager. It takes socket over, and
// closes it on failure.
func (g *Group) AdoptListener(ctx context.Context, socket net.Listener, initialize Initializer, options ...ChannelOption) (*Listener, error) {
	if socket == nil {
		return nil, errors.New("gyre: AdoptListener: the listener is nil")
	}
	config, err := g.listenerConfig(networkOf(socket.Addr()), options)
	if err != nil {
		_ = socket.Close()
		return nil, err
	}
	return g.serve(ctx, socket, initialize, config)
}

func (g *Group) listenerConfig(network string, options []ChannelOption) (*channelConfig, error) {
	if g.InEventLoop() {
		return nil, ErrOnLoop
	}
	config, err := g.channelConfig(network, true, options)
	switch {
	case err != nil:
		return nil, err
	case config.datagrams:
		return nil, fmt.Errorf("gyre: Listen takes streams, so use ListenPacket: %w", net.UnknownNetworkError(network))
	case config.servingGroup == nil:
		config.servingGroup = g
	case config.servingGroup.info.Name != g.info.Name:
		return nil, fmt.Errorf("gyre: ServeOn: a %s listener cannot serve on a %s group", g.info.Name, config.servingGroup.info.Name)
	}
	return config, nil
}

func (g *Group) serve(ctx context.Context, socket net.Listener, initialize Initializer, config *channelConfig) (*Listener, error) {
	loop, err := g.occupyLoop(config.loop)
	if err != nil {
		_ = socket.Close()
		return nil, &net.OpError{Op: "listen", Net: config.network, Addr: socket.Addr(), Err: err}
	}
	l := &Listener{
		loop: loop, serving: config.servingGroup, addr: socket.Addr(), config: config,
		initialize: initialize, closed: &Future[struct{}]{loop: loop},
	}
	started := &Future[struct{}]{loop: loop}
	loop.post(followUp(func() { started.fail(l.start(socket)) }))
	if _, err := started.Wait(ctx); err != nil {
		l.Close()
		return nil, &net.OpError{Op: "listen", Net: config.network, Addr: l.addr, Err: err}
	}
	return l, nil
}

func (l *Listener) start(socket net.Listener) error {
	err := ErrShutdown
	enrolled := l.loop.group.enrollListener(l) && l.serving.enrollListener(l)
	if enrolled {
		l.acceptor, err = l.loop.driver.AttachListener(socket, (*listenerLink)(l))
	}
	if err != nil {
		l.acceptor = nil
		_ = socket.Close()
		l.finish(err)
		return err
	}
	l.syncAccepting()
	return nil
}

// Addr returns the address that the listener is bound to.
func (l *Listener) Addr() net.Addr { return l.addr }

// Loop returns the loop that accepts.
func (l *Listener) Loop() EventLoop { return l.loop.self }

// Close stops accepting and frees the address, and returns the future that
// completes when that is done. The listener's channels stay open.
func (l *Listener) Close() *Future[struct{}] {
	l.loop.post(followUp(func() {
		if acceptor := l.acceptor; acceptor != nil {
			l.acceptor = nil
			l.finish(acceptor.Close())
		}
	}))
	return l.closed
}

// Closed returns the future that completes when the listener has closed.
func (l *Listener) Closed() *Future[struct{}] { return l.closed }

func (l *Listener) finish(err error) {
	if l.resting != nil {
		l.resting.Cancel()
	}
	l.arrivals.stopWaiting(l)
	l.loop.group.withdrawListener(l)
	l.serving.withdrawListener(l)
	l.closed.fail(err)
	l.loop.tenancy.vacate(l.loop)
}

// Pause stops accepting until resume is called, and leaves connections waiting
// in the kernel. Pauses are counted, and calling resume again does nothing.
func (l *Listener) Pause() (resume func()) {
	add := func(pauses int) {
		change := func() {
			l.pauses += pauses
			l.syncAccepting()
		}
		if pauses > 0 && l.loop.InEventLoop() {
			change()
		} else {
			l.loop.post(followUp(change))
		}
	}
	add(1)
	return sync.OnceFunc(func() { add(-1) })
}

func (l *Listener) syncAccepting() {
	if want := l.pauses == 0 && l.resting == nil && l.arrivals.wait == nil; l.acceptor != nil && want != l.accepting {
		l.accepting = want
		l.acceptor.SetAccepting(want)
	}
}

// listenerLink implements [ListenerLink], without adding those methods to Listener.
type listenerLink Listener

func (k *listenerLink) listener() *Listener { return (*Listener)(k) }

func (k *listenerLink) SocketOptions() SocketOptions { return k.config.socket }

func (k *listenerLink) Accepted(socket io.Closer) {
	l := k.listener()
	loop, err := l.serving.occupyLoop(nil)
	if err != nil {
		_ = socket.Close()
		if !errors.Is(err, ErrShutdown) {
			l.report(err)
		}
		return
	}
	l.rest = 0
	o := opening{loop: loop, config: l.config, initialize: l.initialize, socket: socket}
	if loop == l.loop {
		o.run(loop)
	} else {
		travelling := o // Only this copy escapes, so the other branch allocates nothing.
		travelling.listener = l
		l.arrivals.add(l)
		loop.post(&travelling)
	}
}

func (k *listenerLink) AcceptFailed(err error) {
	l := k.listener()
	l.report(err)
	if l.resting != nil || l.acceptor == nil {
		return
	}
	l.rest = min(max(2*l.rest, minAcceptRest), maxAcceptRest)
	timer, err := l.loop.Schedule(l.rest, func() {
		l.resting = nil
		l.syncAccepting()
	})
	if err == nil { // otherwise shutdown is about to close the listener
		l.resting = timer
		l.syncAccepting()
	}
}

func (l *Listener) report(err error) {
	failures := l.loop.counters.acceptErrors.Add(1)
	if now := l.loop.Now(); l.loggedAt.IsZero() || now.Sub(l.loggedAt) >= acceptLogGap {
		l.loggedAt = now
		l.loop.log().Warn("gyre: cannot accept connections", "listener", l.addr.String(), "error", err, "failures", failures)
	}
}

const (
	// maxArrivals is how many connections may be on their way before accepting stops.
	maxArrivals = 64
	// arrivalPatience is how long a listener waits for the loops to catch up. It then
	// accepts again, so that one stuck loop cannot keep clients from the others.
	arrivalPatience = 100 * time.Millisecond
)

// arrivals counts the connections that a listener has handed to another loop, but which that
// loop has not yet taken up. Each holds a descriptor that no connection limit has counted yet,
// so accepting stops while there are many.
type arrivals struct {
	count   atomic.Int32
	awaited atomic.Bool // the listener wants to be told when count falls to half of maxArrivals

	// The rest belongs to the listener's loop.
	excused int32  // connections that outlasted arrivalPatience, and no longer count
	wait    *Timer // set while accepting is stopped
}

// add counts a connection that is about to be handed over. It runs on the listener's loop.
func (a *arrivals) add(l *Listener) {
	l.serving.arriving.Add(1)
	count := a.count.Add(1)
	a.excused = min(a.excused, count-1)
	if count-a.excused < maxArrivals || a.wait != nil {
		return
	}
	// Scheduling fails only when a shutdown is about to close the listener.
	a.wait, _ = l.loop.Schedule(arrivalPatience, func() {
		a.excused = a.count.Load()
		a.stopWaiting(l)
	})
	a.awaited.Store(true)
	l.syncAccepting()
}

// done counts a connection as taken up. It runs on the connection's loop.
func (a *arrivals) done(l *Listener) {
	tells := a.count.Add(-1) <= maxArrivals/2 && a.awaited.CompareAndSwap(true, false)
	if tells {
		l.loop.post(followUp(func() { a.stopWaiting(l) }))
	}
	l.serving.arriving.Done()
}

func (a *arrivals) stopWaiting(l *Listener) {
	if a.wait != nil {
		a.wait.Cancel()
		a.wait = nil
		l.syncAccepting()
	}
}
