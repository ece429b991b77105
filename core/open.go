package core

// This file takes a socket from a dial, a bind or an accept to an active channel.

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"

	"github.com/gyre/gyre/internal/neterror"
)

// An Initializer sets up a new channel's pipeline. It runs on the channel's
// loop before any event, and an error closes the channel. It may be nil.
type Initializer func(ch *Channel) error

// Dial connects to an address, spelled as package net takes it, on "tcp",
// "udp", "unix", "unixgram" or their variants. It returns once the channel is
// active. ctx limits the dial, not the channel. A dial that runs out of time fails
// with an error that matches both [context.DeadlineExceeded] and [os.ErrDeadlineExceeded].
func (g *Group) Dial(ctx context.Context, network, address string, initialize Initializer, options ...ChannelOption) (*Channel, error) {
	if g.InEventLoop() {
		return nil, ErrOnLoop
	}
	return awaitChannel(ctx, &neterror.Call{Op: "dial", Network: network, Address: address}, g.DialAsync(ctx, network, address, initialize, options...))
}

// DialAsync is Dial for handlers: it returns at once, and resolves and connects
// off the loop. Add [OnLoop] to put the channel, and the future's callbacks, on
// the caller's loop.
func (g *Group) DialAsync(ctx context.Context, network, address string, initialize Initializer, options ...ChannelOption) *Future[*Channel] {
	o := g.beginOpening(neterror.Call{Op: "dial", Network: network, Address: address}, initialize, options)
	if o.loop == nil {
		return o.future
	}
	err := g.Go(func() {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(g.dials, cancel)()
		if timeout := o.config.dialTimeout; timeout > 0 {
			ctx, cancel = context.WithTimeout(ctx, timeout)
			defer cancel()
		}
		conn, err := g.transport.Dial(ctx, network, address, o.config.socket)
		if err != nil && g.dials.Err() != nil {
			err = o.attempt.CutShort(ErrShutdown, err)
		}
		o.proceed(conn, err)
	})
	if err != nil {
		o.proceed(nil, err)
	}
	return o.future
}

// ListenPacket binds a datagram channel on "udp", "udp4", "udp6" or "unixgram".
// Its messages, in and out, are [*Datagram].
func (g *Group) ListenPacket(ctx context.Context, network, address string, initialize Initializer, options ...ChannelOption) (*Channel, error) {
	if g.InEventLoop() {
		return nil, ErrOnLoop
	}
	binder, ok := g.transport.(PacketTransport)
	if !ok {
		return nil, TransportInfo{Name: g.info.Name, Lacks: CapDatagrams}.require(CapDatagrams)
	}
	o := g.beginOpening(neterror.Call{Op: "listen", Network: network, Address: address}, initialize, options)
	switch {
	case o.loop == nil:
	case !o.config.datagrams:
		o.proceed(nil, net.UnknownNetworkError(network))
	default:
		o.proceed(binder.ListenPacket(ctx, network, address, o.config.socket))
	}
	return awaitChannel(ctx, o.attempt, o.future)
}

// AdoptAsync makes a channel of an existing TCP, UDP or Unix socket of package net.
// It takes conn over, and closes it on failure. The socket takes the socket
// options that are named here or for the group, and keeps the rest as they are.
// AdoptAsync does not wait, so handlers may call it.
func (g *Group) AdoptAsync(conn net.Conn, initialize Initializer, options ...ChannelOption) *Future[*Channel] {
	if conn == nil {
		future := &Future[*Channel]{loop: g.loops[0].pick()}
		future.fail(errors.New("gyre: AdoptAsync: the connection is nil"))
		return future
	}
	o := g.beginOpening(neterror.Call{Op: "adopt", Network: networkOf(conn.LocalAddr())}, initialize, options)
	if o.loop == nil {
		_ = conn.Close()
	} else {
		tuneAdopted(conn, o.config)
		o.proceed(conn, nil)
	}
	return o.future
}

func networkOf(addr net.Addr) string {
	if addr == nil {
		return ""
	}
	return addr.Network()
}

func awaitChannel(ctx context.Context, call *neterror.Call, future *Future[*Channel]) (*Channel, error) {
	ch, err := future.Wait(ctx)
	if err != nil && err == ctx.Err() {
		// Nobody will be given the channel, should it open after all.
		future.OnComplete(func(late *Channel, failure error) {
			if failure == nil {
				late.Abort(err)
			}
		})
		return nil, call.Failed(err)
	}
	return ch, err
}

// An opening is a channel that is being opened. It keeps its loop occupied, and runs there
// as a task once it has a socket.
type opening struct {
	loop       *Loop // nil if the opening has already failed
	config     *channelConfig
	initialize Initializer
	socket     io.Closer
	future     *Future[*Channel] // nil for an accepted channel
	attempt    *neterror.Call    // nil for an accepted channel
	listener   *Listener         // set for an accepted channel that changes loops
}

func (g *Group) beginOpening(call neterror.Call, initialize Initializer, options []ChannelOption) *opening {
	o := &opening{attempt: &call, initialize: initialize, future: &Future[*Channel]{loop: g.loops[0].pick()}}
	var err error
	o.config, err = g.channelConfig(call.Network, false, options)
	if err != nil {
		err = call.Misconfigured(err)
	} else {
		if o.config.loop != nil {
			o.future.loop = o.config.loop
		}
		if o.config.servingGroup != nil {
			err = errors.New("gyre: ServeOn applies only to a listener")
		} else {
			o.loop, err = g.occupyLoop(o.config.loop)
			err = call.Failed(err)
		}
	}
	if err != nil {
		o.future.fail(err)
	} else {
		o.future.loop = o.loop
	}
	return o
}

// proceed hands the socket to the loop, or fails the opening with err. The loop is
// occupied, so it cannot have ended.
func (o *opening) proceed(socket io.Closer, err error) {
	if err != nil {
		o.future.fail(o.attempt.Failed(err))
		o.loop.tenancy.vacate(o.loop)
		return
	}
	o.socket = socket
	o.loop.post(o)
}

func (o *opening) run(l *Loop) {
	if o.listener != nil {
		defer o.listener.arrivals.done(o.listener)
	}
	ch := &Channel{}
	ch.setUp(l, o.config)
	if err := ch.attach(o.socket); err != nil {
		if o.future != nil {
			o.future.fail(o.attempt.Failed(err))
		} else if !errors.Is(err, ErrShutdown) {
			l.log().Debug("gyre: an accepted connection could not be attached", "error", err)
		}
		l.tenancy.vacate(l)
		return
	}
	err := ch.activate(o.initialize)
	switch {
	case o.future == nil && err != nil:
		ch.logFailure("gyre: a channel's initializer failed", err)
	case err != nil:
		o.future.fail(err)
	case o.future != nil:
		o.future.complete(ch, nil)
	}
}

// attach gives the socket to the loop's driver, and lists the channel. It closes the socket
// if that fails.
func (ch *Channel) attach(socket io.Closer) (err error) {
	l := ch.loop
	if l.group.drain.stage() >= groupSealed {
		err = ErrShutdown
	} else {
		ch.endpoint, err = l.driver.Attach(socket, (*link)(ch))
	}
	if err != nil {
		_ = socket.Close()
		return err
	}
	if _, ok := ch.endpoint.(DatagramSender); ch.datagrams() && !ok {
		err = TransportInfo{Name: l.group.info.Name, Lacks: CapDatagrams}.require(CapDatagrams)
	} else if config := ch.config(); config.replyAddrs && strings.HasPrefix(config.network, "udp") {
		err = reportReplyAddrs(ch.endpoint)
	}
	if err == nil {
		err = l.roster.add(ch)
	}
	if err != nil {
		_ = ch.endpoint.Close(false)
	}
	return err
}

// activate runs the initializer, tells the handlers and starts reading.
func (ch *Channel) activate(initialize Initializer) error {
	err := ch.runInitializer(initialize)
	if err == nil {
		ch.pipeline.activate()
	} else {
		ch.out.abandonGates()
		ch.life.setCause(ch, err)
		ch.life.fire(ch, closeArrived, err)
		if written, _ := ch.sender.positions(ch); written == 0 { // The initializer wrote nothing, so the socket can close at once.
			ch.life.fire(ch, pipelineEmptied, nil)
			ch.life.fire(ch, peerSatisfied, nil)
		}
	}
	ch.in.start(ch)
	return err
}

func (ch *Channel) runInitializer(initialize Initializer) (err error) {
	if initialize == nil {
		return nil
	}
	defer func() {
		if value := recover(); value != nil {
			err = newPanicError(value)
		}
	}()
	return initialize(ch)
}
