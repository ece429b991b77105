// Package pool lends channels to one server, for any protocol, and keeps them open between
// uses. It limits how many there are and how many users may wait, closes those that are idle,
// checks their health, and dials again with backoff.
//
// A channel has one user at a time, unless its protocol can tell several users' answers
// apart: see [WithSharing].
package pool

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/gyre/gyre/core"
)

var errClosed = fmt.Errorf("pool: the pool has been closed: %w", net.ErrClosed)

// A Pool lends the channels that its dial function opens. Its limit holds for all loops
// together, on every transport. To keep channels on their users' loop, make a pool for each
// loop and dial with [core.OnLoop]. Any goroutine may call its methods.
type Pool struct {
	group *core.Group
	dial  func(context.Context) (*core.Channel, error)
	config
	born time.Time

	mu      sync.Mutex
	members map[*core.Channel]*member
	open    int       // how many members count towards the limit
	free    []*member // those with room; the last is lent first, so that the rest can expire
	waiting list.List // of *waiter, oldest first
	supply  supply
	expiry  *time.Timer // runs while a member may be idle
	closed  bool
	// effects wait until mu is unlocked, since they can run handlers that call the pool.
	effects []func()
}

// A member is the pool's record of a channel.
type member struct {
	ch        *core.Channel
	admitted  bool // its dial has returned; Share can make the record before that
	listed    bool // it is in free
	fresh     bool // it has just been dialled or checked
	users     int
	capacity  int
	idleSince time.Duration // by the pool's clock
}

func (m *member) usable() bool { return m.capacity > 0 && m.ch.Active() && m.ch.WriteErr() == nil }

type waiter struct {
	complete  func(*core.Channel, error)
	stopWatch func() bool
	place     *list.Element // nil once the wait is over
}

// New returns an empty pool. It calls dial on a goroutine whenever it needs another channel
// of group, so dial may wait for a handshake or a login. dial must close a channel that it
// does not return, and give up when its context ends.
func New(group *core.Group, dial func(ctx context.Context) (*core.Channel, error), options ...Option) (*Pool, error) {
	if group == nil || dial == nil {
		return nil, errors.New("pool: New needs a group and a dial function")
	}
	config, err := newConfig(options)
	if err != nil {
		return nil, err
	}
	p := &Pool{group: group, dial: dial, config: config, born: time.Now(), members: map[*core.Channel]*member{}}
	p.supply.usersEach = config.sharing
	return p, nil
}

// Acquire waits for a channel, which the caller must give back with Release. It fails with
// [core.ErrQueueFull] if too many wait already, and with [core.ErrOnLoop] on the group's loops.
func (p *Pool) Acquire(ctx context.Context) (*core.Channel, error) {
	if p.group.InEventLoop() {
		return nil, core.ErrOnLoop
	}
	if ch := p.TryAcquire(); ch != nil {
		return ch, nil
	}
	return p.acquire(ctx, nil).Wait(context.Background())
}

// AcquireAsync is Acquire for handlers: it returns at once, and calls then exactly once, on loop,
// or on the group's next loop if that is nil. A channel that then gets must be released, even if
// ctx has ended since. There is no future, since a wait for one could give up and lose the channel.
func (p *Pool) AcquireAsync(ctx context.Context, loop core.EventLoop, then func(*core.Channel, error)) {
	p.acquire(ctx, loop).OnComplete(then)
}

func (p *Pool) acquire(ctx context.Context, loop core.EventLoop) *core.Future[*core.Channel] {
	if loop == nil {
		loop = p.group.Next()
	}
	future, complete := core.NewPromise[*core.Channel](loop)
	w := &waiter{complete: complete}
	p.mu.Lock()
	defer p.unlock()
	w.place = p.waiting.PushBack(w)
	w.stopWatch = context.AfterFunc(ctx, func() { p.giveUp(ctx, w) })
	p.dispatch()
	if w.place != nil && p.unprovided() > p.maxWaiting {
		p.answer(w, nil, fmt.Errorf("pool: %d wait for a channel already: %w", p.maxWaiting, core.ErrQueueFull))
	}
	return future
}

// TryAcquire returns a channel if one can be had without waiting, and otherwise nil. It
// allocates nothing, so a handler that tries it before AcquireAsync mostly needs no callback.
func (p *Pool) TryAcquire() *core.Channel {
	p.mu.Lock()
	defer p.unlock()
	if m := p.nextFree(); m != nil && p.waiting.Len() == 0 && !p.needsCheck(m) {
		return p.lend(m)
	}
	return nil
}

// Release gives a channel back. To have it replaced, close it first. Release panics if the
// channel is in the pool and has not been lent.
func (p *Pool) Release(ch *core.Channel) {
	p.mu.Lock()
	defer p.unlock()
	m := p.members[ch]
	if m == nil || !m.admitted {
		return
	}
	if m.users == 0 {
		panic("pool: a channel was released more often than it was acquired")
	}
	m.users--
	p.shelve(m)
	p.dispatch()
}

// Remove takes a channel out of the pool and leaves it open. It no longer counts towards the
// limit, and need not be released.
func (p *Pool) Remove(ch *core.Channel) {
	p.mu.Lock()
	defer p.unlock()
	if m := p.members[ch]; m != nil {
		p.forget(m)
		p.dispatch()
	}
}

// Share sets how many users a channel may have at once, for a protocol that learns that from
// its server. It may be called during the channel's dial. Zero retires the channel: it is lent
// no more, and is closed when its last user has released it.
func (p *Pool) Share(ch *core.Channel, users int) {
	p.mu.Lock()
	defer p.unlock()
	m := p.record(ch)
	m.capacity = max(users, 0)
	if m.admitted {
		p.shelve(m)
		p.dispatch()
	}
}

// Close closes the idle channels, stops the dials, and fails those who wait with
// [net.ErrClosed]. A channel that is in use is closed when it is released. A program that
// shuts the group down need not call Close.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.unlock()
	p.closed = true
	for _, m := range slices.Clone(p.free) {
		p.shelve(m)
	}
	p.dispatch()
	p.supply.stop()
}

// unlock unlocks mu, and then runs the effects of what was done under it.
func (p *Pool) unlock() {
	effects := p.effects
	p.effects = nil
	p.mu.Unlock()
	for _, effect := range effects {
		effect()
	}
}

// The caller of the methods below must hold mu, unless they lock it themselves.

func (p *Pool) afterwards(effect func()) { p.effects = append(p.effects, effect) }

func (p *Pool) now() time.Duration { return time.Since(p.born) }

// dispatch lends the free channels to those who have waited longest, and provides for the rest.
func (p *Pool) dispatch() {
	for p.waiting.Len() > 0 {
		switch m := p.nextFree(); {
		case p.closed:
			p.answer(p.longestWaiting(), nil, errClosed)
		case m != nil && !p.needsCheck(m):
			p.answer(p.longestWaiting(), p.lend(m), nil)
		case p.unprovided() <= 0:
			return
		case m != nil:
			p.startCheck(m)
		case p.mayDial():
			p.startDial()
		default:
			return
		}
	}
}

func (p *Pool) longestWaiting() *waiter { return p.waiting.Front().Value.(*waiter) }

func (p *Pool) answer(w *waiter, ch *core.Channel, err error) {
	p.waiting.Remove(w.place)
	w.place = nil
	w.stopWatch()
	p.afterwards(func() { w.complete(ch, err) })
}

// giveUp ends a wait whose context has ended. It locks mu.
func (p *Pool) giveUp(ctx context.Context, w *waiter) {
	p.mu.Lock()
	defer p.unlock()
	if w.place == nil {
		return
	}
	err := ctx.Err()
	if cause := context.Cause(ctx); cause != err {
		err = fmt.Errorf("%w: %w", err, cause)
	}
	if failure := p.supply.lastFailure; failure != nil {
		err = fmt.Errorf("%w, after %w", err, failure)
	}
	p.answer(w, nil, fmt.Errorf("pool: waiting for a channel: %w", err))
	p.abandonDial()
}

// record returns the record of a channel, which it makes if there is none.
func (p *Pool) record(ch *core.Channel) *member {
	m := p.members[ch]
	if m == nil {
		m = &member{ch: ch, capacity: p.sharing}
		p.members[ch] = m
		p.afterwards(func() { ch.Closed().OnComplete(func(struct{}, error) { p.Remove(ch) }) })
	}
	return m
}

// nextFree returns the member to lend next, or nil. It drops those that have begun to close.
func (p *Pool) nextFree() *member {
	for len(p.free) > 0 {
		m := p.free[len(p.free)-1]
		if m.usable() {
			return m
		}
		p.shelve(m)
	}
	return nil
}

func (p *Pool) lend(m *member) *core.Channel {
	m.users++
	p.setListed(m, m.users < m.capacity)
	return m.ch
}

// shelve puts a member where it now belongs: among the free, with its users, or out of the pool.
func (p *Pool) shelve(m *member) {
	wanted := !p.closed && m.usable()
	p.setListed(m, wanted && m.users < m.capacity)
	switch {
	case m.users > 0:
	case !wanted:
		p.discard(m)
	default:
		m.idleSince = p.now()
		if p.expiry == nil && p.idleTimeout > 0 {
			p.expiry = time.AfterFunc(p.idleTimeout, p.expire)
		}
	}
}

func (p *Pool) setListed(m *member, listed bool) {
	switch last := len(p.free) - 1; {
	case listed == m.listed:
	case listed:
		p.free = append(p.free, m)
	case p.free[last] == m:
		p.free[last], p.free = nil, p.free[:last]
	default:
		i := slices.Index(p.free, m)
		p.free = slices.Delete(p.free, i, i+1)
	}
	m.listed = listed
}

func (p *Pool) discard(m *member) {
	p.forget(m)
	p.afterwards(func() { m.ch.Close() })
}

func (p *Pool) forget(m *member) {
	p.setListed(m, false)
	delete(p.members, m.ch)
	if m.admitted {
		m.admitted = false
		p.open--
	}
	if p.open == 0 && p.expiry != nil && p.expiry.Stop() {
		p.expiry = nil
	}
}

// expire closes the members that have been idle for too long. One timer serves them all, so
// that a release sets none. It locks mu.
func (p *Pool) expire() {
	p.mu.Lock()
	defer p.unlock()
	p.expiry = nil
	now, next := p.now(), time.Duration(0)
	for _, m := range slices.Clone(p.free) {
		switch left := m.idleSince + p.idleTimeout - now; {
		case m.users > 0:
		case left <= 0:
			p.discard(m)
		case next == 0 || left < next:
			next = left
		}
	}
	if next > 0 {
		p.expiry = time.AfterFunc(next, p.expire)
	}
}
