// This file owns how a pool provides for those who wait: by dials and by health checks.

package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"time"

	"github.com/gyre/gyre/core"
)

// checkTimeout limits one health check.
const checkTimeout = 5 * time.Second

// supply is the work that is under way to provide channels.
type supply struct {
	dials     []*dialing // oldest first
	checked   int        // how many users the members that are being checked can take
	usersEach int        // how many users a new channel is expected to take, as the latest did

	failures    int // how many dials in a row have failed
	lastFailure error
	pause       *time.Timer // set while the next dial must wait
}

type dialing struct{ cancel context.CancelFunc }

func (s *supply) stop() {
	for _, d := range s.dials {
		d.cancel()
	}
	s.dials = nil
	if s.pause != nil {
		s.pause.Stop()
	}
}

// unprovided returns how many of those who wait will get nothing from the work under way. It is
// negative if that work will bring more than they need.
func (p *Pool) unprovided() int {
	return p.waiting.Len() - p.supply.checked - len(p.supply.dials)*p.supply.usersEach
}

// mayDial allows one dial at a time to a server that is failing, unless there is no backoff.
func (p *Pool) mayDial() bool {
	s := &p.supply
	probing := s.failures > 0 && p.firstPause > 0 && len(s.dials) > 0
	return p.open+len(s.dials) < p.maxChannels && s.pause == nil && !probing
}

func (p *Pool) startDial() {
	ctx, cancel := context.WithCancel(context.Background())
	d := &dialing{cancel}
	p.supply.dials = append(p.supply.dials, d)
	go func() {
		defer cancel()
		ch, err := p.dial(ctx)
		p.dialed(d, ch, err)
	}()
}

// abandonDial stops the oldest dial if the others are enough. It may be stuck, as after a lost
// SYN, and the next user should not wait for it.
func (p *Pool) abandonDial() {
	if s := &p.supply; len(s.dials) > 0 && p.unprovided() <= -s.usersEach {
		s.dials[0].cancel()
		s.dials = slices.Delete(s.dials, 0, 1)
	}
}

// dialed takes the outcome of a dial. It locks mu.
func (p *Pool) dialed(d *dialing, ch *core.Channel, err error) {
	p.mu.Lock()
	defer p.unlock()
	s := &p.supply
	at := slices.Index(s.dials, d)
	if at < 0 {
		if err == nil {
			p.discard(p.record(ch))
		}
		return
	}
	s.dials = slices.Delete(s.dials, at, at+1)
	if err == nil {
		err = p.admit(p.record(ch))
	}
	if err != nil {
		p.dialFailed(err)
		p.dispatch()
	}
}

// admit makes a new channel a member. One that is unusable from the start counts as a failed
// dial, or a server that accepts and closes would be dialled without pause.
func (p *Pool) admit(m *member) error {
	if !m.usable() {
		p.discard(m)
		return fmt.Errorf("pool: the server ended the channel before its first use: %w", cmp.Or(m.ch.Err(), net.ErrClosed))
	}
	s := &p.supply
	s.failures, s.lastFailure, s.usersEach = 0, nil, m.capacity
	m.admitted = true
	p.open++
	p.offerFresh(m)
	return nil
}

// offerFresh gives those who wait a member that has just been dialled or checked, and so needs
// no check.
func (p *Pool) offerFresh(m *member) {
	m.fresh = true
	if m.admitted {
		p.shelve(m)
	}
	p.dispatch()
	m.fresh = false
}

func (p *Pool) dialFailed(err error) {
	s := &p.supply
	s.lastFailure = err
	if s.pause == nil { // otherwise this dial was one of a burst, which counts once
		s.failures++
		p.backOff()
	}
	if s.failures < p.attempts && !errors.Is(err, core.ErrShutdown) {
		return
	}
	// Those who wait can still hope for another dial or for a release, if there is any.
	hopeless := p.open == 0 && len(s.dials) == 0
	for n := 0; p.unprovided() > 0 && (hopeless || n < s.usersEach); n++ {
		p.answer(p.longestWaiting(), nil, err)
	}
}

// backOff delays the next dial. The delay is partly random, so that the clients of a server that
// restarts do not all come back at once.
func (p *Pool) backOff() {
	s := &p.supply
	if p.firstPause == 0 {
		return
	}
	delay := p.firstPause
	for n := 1; n < s.failures && delay < p.longestPause; n++ {
		delay += min(delay, p.longestPause-delay)
	}
	s.pause = time.AfterFunc(delay-rand.N(delay/4+1), func() {
		p.mu.Lock()
		defer p.unlock()
		s.pause = nil
		p.dispatch()
	})
}

func (p *Pool) needsCheck(m *member) bool {
	return p.check != nil && m.users == 0 && !m.fresh && p.now()-m.idleSince >= p.checkAfter
}

// startCheck lends a member to its health check alone.
func (p *Pool) startCheck(m *member) {
	capacity := m.capacity
	m.users++
	p.setListed(m, false)
	p.supply.checked += capacity
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), checkTimeout)
		defer cancel()
		if err := p.check(ctx, m.ch); err != nil {
			m.ch.Abort(fmt.Errorf("pool: the health check failed: %w", err))
			p.Remove(m.ch)
		}
		p.mu.Lock()
		defer p.unlock()
		p.supply.checked -= capacity
		m.users--
		p.offerFresh(m)
	}()
}
