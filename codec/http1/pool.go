// This file owns a client's connections: the pool of each loop and server, and how a connection
// is dialled and gets its wire format.

package http1

import (
	"context"
	"crypto/tls"
	"slices"
	"time"

	"github.com/gyre/gyre/codec/internal/multiplex"
	"github.com/gyre/gyre/codec/internal/settings"
	"github.com/gyre/gyre/codec/internal/weburl"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/pool"
)

// usualStreams is how many calls a connection that may turn out to be HTTP/2 is expected to take.
const usualStreams = 100

// An origin identifies the calls that can share connections.
type origin struct {
	weburl.Server
	mayMultiplex bool
}

// loopPools has the destinations of one loop, and belongs to it.
type loopPools map[origin]*destination

func (pools loopPools) close() {
	for _, d := range pools {
		d.pool.Close()
	}
}

// A destination is one loop's connections to one origin. Apart from dial, it belongs to that loop.
type destination struct {
	origin
	client *Client
	loop   core.EventLoop
	among  loopPools
	pool   *pool.Pool

	lines, waiting int    // the destination is dropped when it has no connection and no call waits
	releases       uint64 // how often a connection has gone idle
}

func (c *Client) destinationOf(call *call) (d *destination, err error) {
	found, ok := c.pools.Load(call.loop)
	if !ok {
		found = loopPools{}
		c.pools.Store(call.loop, found)
	}
	pools := found.(loopPools)
	// An upgrade needs HTTP/1.1, since few servers take one over HTTP/2.
	key := origin{call.server, c.limits.Multiplex != nil && (call.server.Secure || call.server.HTTP2) && !call.asked.upgrade}
	d = pools[key]
	if d == nil {
		d = &destination{origin: key, client: c, loop: call.loop, among: pools}
		sharing := 1
		if key.mayMultiplex {
			sharing = usualStreams
		}
		// A failed dial fails its call at once, and the next call finds a server that is back.
		d.pool, err = pool.New(c.group, d.dial, pool.WithRedial(1, 0, 0), pool.WithSharing(sharing),
			pool.WithLimit(c.limits.MaxConnections, c.limits.MaxWaiting), pool.WithIdleTimeout(c.limits.IdleTimeout))
		if err != nil {
			return nil, err
		}
		pools[key] = d
	}
	if c.closed.Load() { // This comes last, so that Close sees the pool if this does not see Close.
		d.dropIfUnused()
		return nil, errClientClosed
	}
	return d, nil
}

func (d *destination) dropIfUnused() {
	if d.lines+d.waiting > 0 || d.among[d.origin] != d {
		return
	}
	d.pool.Close()
	delete(d.among, d.origin)
	if len(d.among) == 0 {
		d.client.pools.Delete(d.loop)
	}
}

// keepsConnections is false on a loop that was made for one channel, which they would outlive.
func (d *destination) keepsConnections() bool {
	return d.client.onlyLoop == nil || d.client.onlyLoop == d.loop
}

// dispatch sends a call on a free connection, or has it wait for one.
func (d *destination) dispatch(c *call) {
	if ch := d.pool.TryAcquire(); ch != nil {
		d.send(c, ch)
		return
	}
	ctx, stop := context.WithCancel(context.Background())
	if limit := c.limits.HeadTimeout; limit > 0 {
		stop()
		ctx, stop = context.WithTimeoutCause(context.Background(), limit, timedOut(504, "a connection"))
	}
	c.stopWaiting = stop
	d.waiting++
	d.pool.AcquireAsync(ctx, d.loop, func(ch *core.Channel, err error) {
		stop()
		switch {
		case c.stage == callEnded:
			d.pool.Release(ch)
		case err != nil:
			c.unhandled(err)
		default:
			d.send(c, ch)
		}
		d.waiting--
		d.dropIfUnused()
	})
}

// send sends a call on a channel that the pool has lent it.
func (d *destination) send(c *call, ch *core.Channel) {
	l, _ := lineKey.Get(ch)
	switch {
	case !d.loop.InEventLoop():
		c.finish(core.ErrShutdown, nil)
	case l.idleAt != 0 && (l.dead() || l.idleAt <= c.staleUpTo || l.staleAfter > 0 && d.loop.Now().Sub(l.idleSince) >= l.staleAfter):
		d.pool.Share(ch, 0)
		d.pool.Release(ch)
		c.dispatch()
	case l.dead():
		d.pool.Release(ch)
		c.refused(errNoResponse)
	case l.open == nil:
		l.carrier.carry(c)
	default:
		l.openStream(c)
	}
}

// dial runs on a goroutine of the pool's.
func (d *destination) dial(ctx context.Context) (*core.Channel, error) {
	limits, network := d.client.limits, "tcp"
	if d.Unix {
		network = "unix"
	}
	ready, done := core.NewPromise[struct{}](d.loop)
	ch, err := d.client.group.Dial(ctx, network, d.Address, func(ch *core.Channel) error {
		if !d.Secure {
			done(struct{}{}, nil)
			return d.adopt(ch, d.mayMultiplex)
		}
		if err := ch.Pipeline().Add(d.tlsHandler(limits)); err != nil {
			return err
		}
		resume := ch.Pause()
		handler.TLSHandshake(ch).OnComplete(func(state tls.ConnectionState, err error) {
			if err == nil {
				err = d.adopt(ch, state.NegotiatedProtocol == "h2")
			}
			resume()
			done(struct{}{}, err)
		})
		return nil
	}, append(slices.Clip(limits.DialOptions), core.OnLoop(d.loop))...)
	if err != nil {
		return nil, err
	}
	if _, err := ready.Wait(ctx); err != nil {
		ch.Abort(err)
		return nil, err
	}
	return ch, nil
}

// tlsHandler offers the protocols that the client can speak here, whatever its configuration lists.
func (d *destination) tlsHandler(limits *settings.Settings) core.Handler {
	protocols := []string{"h2", "http/1.1"}
	if !d.mayMultiplex {
		protocols = protocols[1:]
	}
	secure := limits.Secure(d.Address)
	secure.(interface{ OfferProtocols(...string) }).OfferProtocols(protocols...)
	return secure
}

// adopt gives a new connection its wire format.
func (d *destination) adopt(ch *core.Channel, multiplexed bool) (err error) {
	limits, l := d.client.limits, &line{to: d, ch: ch}
	limitStalls(ch, limits.StallTimeout)
	lineKey.Set(ch, l)
	d.lines++
	ch.Closed().OnComplete(func(struct{}, error) {
		d.lines--
		d.dropIfUnused()
	})
	if multiplexed {
		l.open, err = limits.Multiplex(ch, d.Secure, func(streams int) { d.pool.Share(ch, streams) })
		return err
	}
	d.pool.Share(ch, 1)
	l.codec.limits, l.carrier = d.client.codecLimits, carrier{line: l, codec: &l.codec}
	return ch.Pipeline().Add(&l.codec, &l.carrier)
}

// A line is one connection of a destination.
type line struct {
	to   *destination
	ch   *core.Channel
	open multiplex.Open // for HTTP/2

	idleAt     uint64        // the destination's count of releases when this last went idle, or zero
	idleSince  time.Time     // set only if staleAfter is
	staleAfter time.Duration // when the server will close it, or zero if it has not said

	// These serve HTTP/1.1.
	carrier carrier
	codec   clientCodec
}

var lineKey = core.NewKey[*line]("HTTP client's connection")

func (l *line) dead() bool {
	return !l.ch.Active() || l.ch.Err() != nil || l.carrier.over
}

func (l *line) openStream(c *call) {
	stream := &carrier{line: l}
	if err := l.open(stream); err != nil {
		l.to.pool.Release(l.ch)
		c.refused(err)
	} else {
		stream.carry(c)
	}
}

// noteUse records that the connection has carried a whole exchange.
func (l *line) noteUse() {
	l.to.releases++
	l.idleAt = l.to.releases
	if l.staleAfter > 0 {
		l.idleSince = l.to.loop.Now()
	}
}

// keep gives a connection of HTTP/1.1 back to the pool. If a call waits for it, the hold lasts
// until that has been sent, or a shutdown could close the connection first.
func (l *line) keep() {
	d, s := l.to, &l.carrier
	d.pool.Release(l.ch)
	if d.waiting == 0 {
		s.c.SetHeld(false)
		return
	}
	core.Post(d.loop, func() {
		if !s.over && s.call == nil {
			s.c.SetHeld(false)
		}
	})
}
