// This file owns a pool: one loop's connections to one server, and the calls that
// wait for them. Only that loop touches it.

package http1

import (
	"fmt"
	"slices"

	"github.com/gyre/gyre/core"
)

type poolKey struct {
	loop   core.EventLoop
	origin origin
}

type pool struct {
	poolKey
	client  *Client
	idle    []*clientConn // the latest is last, and is used first so that the rest can expire
	waiting []*call
	open    int // how many connections there are, including those being dialled
	dialing int
}

func (c *Client) poolFor(loop core.EventLoop, to origin) *pool {
	key := poolKey{loop, to}
	if p, ok := c.pools.Load(key); ok {
		return p.(*pool)
	}
	p := &pool{poolKey: key, client: c}
	c.pools.Store(key, p)
	return p
}

// dispatch sends a call on an idle connection, or has it wait for one.
func (p *pool) dispatch(c *call) {
	limits := p.client.limits
	c.pool = p
	full := p.open >= limits.MaxConnections
	switch last := len(p.idle) - 1; {
	case p.client.open.Err() != nil:
		c.finish(errClientClosed, Header{})
	case last >= 0 && (!c.wantsFresh || full):
		conn := p.idle[last]
		p.idle = slices.Delete(p.idle, last, last+1)
		conn.send(c)
	case full && len(p.waiting)-p.dialing >= limits.MaxWaiting:
		c.finish(fmt.Errorf("%d requests wait for a connection already: %w", limits.MaxWaiting, core.ErrQueueFull), Header{})
	default:
		p.waiting = append(p.waiting, c)
		if limits.HeadTimeout > 0 {
			// A loop that refuses the timer is ending, and fails the dial too.
			c.waitTimer, _ = p.loop.Schedule(limits.HeadTimeout, func() { c.abort(timedOut(504, "a connection")) })
		}
	}
	p.adjust()
}

// adjust dials for the calls that wait, and forgets a pool that has nothing left.
func (p *pool) adjust() {
	for p.dialing < len(p.waiting) && p.open < p.client.limits.MaxConnections {
		p.dial()
	}
	if p.open == 0 {
		p.client.pools.CompareAndDelete(p.poolKey, p)
	}
}

func (p *pool) dial() {
	limits := p.client.limits
	conn := &clientConn{pool: p}
	options := append(slices.Clip(limits.DialOptions), core.OnLoop(p.loop))
	p.open++
	p.dialing++
	p.client.group.DialAsync(p.client.open, "tcp", p.origin.address, func(ch *core.Channel) error {
		if p.origin.secure {
			return ch.Pipeline().Add(limits.Secure(p.origin.address), conn)
		}
		return ch.Pipeline().Add(conn)
	}, options...).OnComplete(func(_ *core.Channel, err error) {
		if err != nil && conn.c == nil {
			p.dialFailed(err)
		}
	})
}

func (p *pool) dialFailed(err error) {
	p.open--
	if p.dialing--; len(p.waiting) > p.dialing {
		c := p.waiting[0]
		p.withdraw(c)
		c.finish(err, Header{})
	}
	p.adjust()
}

// offer gives a free connection to the call that has waited longest, or keeps it idle.
func (p *pool) offer(conn *clientConn) {
	switch {
	case p.client.open.Err() != nil:
		conn.close()
	case len(p.waiting) > 0:
		c := p.waiting[0]
		p.withdraw(c)
		conn.send(c)
	default:
		p.idle = append(p.idle, conn)
	}
}

// withdraw ends a call's wait.
func (p *pool) withdraw(c *call) {
	if i := slices.Index(p.waiting, c); i >= 0 {
		p.waiting = slices.Delete(p.waiting, i, i+1)
	}
	if c.waitTimer != nil {
		c.waitTimer.Cancel()
	}
}

// forget removes a connection that has closed or has been handed over.
func (p *pool) forget(conn *clientConn) {
	if i := slices.Index(p.idle, conn); i >= 0 {
		p.idle = slices.Delete(p.idle, i, i+1)
	}
	p.open--
	p.adjust()
}

func (p *pool) close() {
	for len(p.waiting) > 0 {
		c := p.waiting[0]
		p.withdraw(c)
		c.finish(errClientClosed, Header{})
	}
	for len(p.idle) > 0 {
		p.idle[0].close()
	}
}
