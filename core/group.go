package core

// This file owns a group's loops: making them, choosing among them, and knowing
// which are alive.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gyre/gyre/internal/budget"
	"github.com/gyre/gyre/internal/loopid"
	"github.com/gyre/gyre/internal/pipepool"
	"github.com/gyre/gyre/internal/yield"
)

// A Group owns event loops of one transport, and the channels on them. Any
// goroutine may call its methods; those that wait fail with [ErrOnLoop] on the
// group's own loops.
type Group struct {
	transport      Transport
	info           TransportInfo
	config         groupConfig
	sleepsInKernel bool
	// loops are the loops made by NewGroup. A transport with a loop per channel has only
	// one here, for tasks and timers that belong to no channel.
	loops []EventLoop

	// Each accept writes one of these, and every loop reads their neighbours.
	_       cacheLine
	turn    atomic.Uint64 // the counter of the round robin
	loopIDs atomic.Int64
	_       cacheLine

	ioRatio atomic.Int32

	epoch         time.Time
	output, input *budget.Budget[*Channel]
	drain         drain
	pipes         pipepool.Pool
	strayMessage  sync.Once // limits the warning about messages that no handler takes

	loopGoroutines loopid.Set
	workers        loopid.Set // goroutines that run offloaded work for its channels

	mu           sync.Mutex
	living       map[*Loop]struct{}
	channelLoops map[*Loop]struct{} // the loops that count towards MaxChannels
	retired      Stats              // the totals of loops that are not in living
	listeners    map[*Listener]struct{}

	dials      context.Context // ends when dials may no longer succeed
	stopDials  context.CancelFunc
	loopCount  sync.WaitGroup
	loopsEnded chan struct{}
	helpers    sync.WaitGroup // goroutines that are not loops
	arriving   sync.WaitGroup // accepted connections on their way to its loops
	terminated *Future[struct{}]
}

// NewGroup starts a group on a transport. Channel options given here are the
// defaults of all its channels. Any goroutine may call it.
func NewGroup(transport Transport, options ...Option) (*Group, error) {
	if transport == nil {
		return nil, errors.New("gyre: the transport is nil")
	}
	if err := loopid.Verify(); err != nil {
		return nil, err
	}
	info := transport.Info()
	config, err := newGroupConfig(info, options)
	if err != nil {
		return nil, err
	}
	_, isExecutor := transport.(executorTransport)
	g := &Group{
		transport:      transport,
		info:           info,
		config:         config,
		sleepsInKernel: !info.LoopPerChannel && !isExecutor,
		epoch:          time.Now(),
		channelLoops:   map[*Loop]struct{}{},
		living:         map[*Loop]struct{}{},
		listeners:      map[*Listener]struct{}{},
		loopsEnded:     make(chan struct{}),
		terminated:     &Future[struct{}]{},
	}
	g.ioRatio.Store(int32(config.ioRatio))
	g.output = budget.New(config.budget, outputPolicy{eviction{g}})
	g.input = budget.New(config.inputBudget, inputPolicy{eviction{g}})
	g.dials, g.stopDials = context.WithCancel(context.Background())
	if err := g.startLoops(); err != nil {
		return nil, err
	}
	g.terminated.loop = g.loops[0].pick()
	if config.watchdog > 0 {
		g.helpers.Go(func() { g.watch(config.watchdog) })
	}
	return g, nil
}

func (g *Group) startLoops() error {
	count := g.config.loops
	if g.info.LoopPerChannel {
		count = 1
	}
	for made := range count {
		loop, err := g.startLoop(false)
		if err != nil {
			for _, earlier := range g.loops {
				earlier.pick().refuseTasks()
			}
			g.loopCount.Wait()
			g.stopDials()
			return fmt.Errorf("gyre: making %s loop %d of %d: %w", g.info.Name, made+1, count, err)
		}
		g.loops = append(g.loops, loop.self)
	}
	return nil
}

// startLoop makes a loop and starts it. An ephemeral loop starts out occupied by its
// caller, or it would retire at once.
func (g *Group) startLoop(ephemeral bool) (*Loop, error) {
	l := &Loop{group: g, id: g.loopIDs.Add(1) - 1, epoch: time.Now(), ephemeral: ephemeral}
	l.queues.KeepsSpare = !ephemeral
	l.lender.scribbles = g.config.scribble
	refused := ephemeral && !l.tenancy.occupy(l)
	if refused {
		return nil, ErrShutdown
	}
	if g.sleepsInKernel {
		l.yield = yield.New((*yieldingLoop)(l))
	}
	if err := g.reserveLoop(l); err != nil {
		return nil, err
	}
	driver, err := g.transport.NewLoop(l)
	if err == nil {
		l.self = driver
		l.clock, _ = driver.(Clock)
		g.listLoop(l)
		err = l.start(driver)
	}
	if err != nil {
		g.loopEnded(l)
		return nil, err
	}
	return l, nil
}

// reserveLoop checks that the group may have another loop, and makes termination wait for it.
func (g *Group) reserveLoop(l *Loop) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.drain.stage() >= groupSealed {
		return ErrShutdown
	}
	if limit := g.info.MaxChannels; l.ephemeral && limit > 0 {
		if len(g.channelLoops) >= limit {
			return fmt.Errorf("%w: this %s group is capped at %d", ErrTooManyChannels, g.info.Name, limit)
		}
		g.channelLoops[l] = struct{}{}
	}
	g.loopCount.Add(1)
	return nil
}

func (g *Group) listLoop(l *Loop) {
	g.mu.Lock()
	g.living[l] = struct{}{}
	g.mu.Unlock()
	if g.drain.stage() == groupEnding || g.drain.forced() {
		l.refuseTasks() // The shutdown may have looked for loops before this one was listed.
	}
}

func (g *Group) loopEnded(l *Loop) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.unlistLoopLocked(l)
}

func (g *Group) unlistLoopLocked(l *Loop) {
	delete(g.living, l)
	delete(g.channelLoops, l)
	g.retired.add(l.totals(), 1)
	g.loopCount.Done()
}

// retire lets an ephemeral loop give up its goroutine, unless a task has just arrived. It
// reports whether the loop has retired.
func (g *Group) retire(l *Loop) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	abandoned := l.tasks.Abandon()
	if !abandoned {
		return false
	}
	l.tenancy.retired.Store(true)
	g.unlistLoopLocked(l)
	return true
}

// readmit undoes retire, unless the group's loops have been told to end. It reports whether it did.
func (g *Group) readmit(l *Loop) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !l.tenancy.retired.Load() || g.drain.stage() == groupEnding {
		return false
	}
	l.tenancy.retired.Store(false)
	g.living[l] = struct{}{}
	g.retired.add(l.totals(), -1)
	g.loopCount.Add(1)
	return true
}

// occupyLoop picks the loop for a new channel or listener, unless one is wanted, and keeps
// that loop from ending until the caller vacates it.
func (g *Group) occupyLoop(wanted *Loop) (*Loop, error) {
	if wanted == nil && g.info.LoopPerChannel {
		return g.startLoop(true)
	}
	if wanted == nil {
		wanted = g.pick()
	}
	occupied := wanted.tenancy.occupy(wanted)
	if !occupied {
		return nil, ErrShutdown
	}
	return wanted, nil
}

// InEventLoop reports whether the caller is running on one of the group's loops, where calls
// that wait fail with [ErrOnLoop].
func (g *Group) InEventLoop() bool { return g.loopGoroutines.HasCaller() }

// Logger returns the logger that [WithLogger] set, for a protocol to report what it contains.
func (g *Group) Logger() *slog.Logger { return g.config.logger }

func (g *Group) openChannels() (all []*Channel) {
	for _, loop := range g.livingLoops() {
		all = append(all, loop.roster.list()...)
	}
	return all
}

func (g *Group) livingLoops() []*Loop {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Keys(g.living))
}

// Transport describes the group's transport.
func (g *Group) Transport() TransportInfo { return g.info }

// Next returns the loop that the chooser picks. With a loop per channel it is
// always the group's housekeeping loop.
func (g *Group) Next() EventLoop {
	if choose := g.config.chooser; choose != nil {
		return g.loops[uint(choose(g.loops))%uint(len(g.loops))]
	}
	return g.loops[(g.turn.Add(1)-1)%uint64(len(g.loops))]
}

func (g *Group) pick() *Loop { return g.Next().pick() }

// Loops iterates over the loops that have a goroutine, oldest first.
func (g *Group) Loops() iter.Seq[EventLoop] {
	return func(yield func(EventLoop) bool) {
		loops := g.livingLoops()
		slices.SortFunc(loops, func(a, b *Loop) int { return cmp.Compare(a.id, b.id) })
		for _, loop := range loops {
			if !yield(loop.self) {
				return
			}
		}
	}
}

// Execute is [Executor.Execute] on the next loop.
func (g *Group) Execute(task func()) error { return g.Next().Execute(task) }

// Schedule is [EventLoop.Schedule] on the next loop.
func (g *Group) Schedule(delay time.Duration, task func()) (*Timer, error) {
	return g.Next().Schedule(delay, task)
}

// SetIORatio changes what [WithIORatio] set, from each loop's next turn on.
func (g *Group) SetIORatio(percent int) error {
	if err := errors.Join(g.info.require(CapIORatio), checkIORatio("SetIORatio", percent)); err != nil {
		return err
	}
	g.ioRatio.Store(int32(percent))
	return nil
}

// RebuildSelectors replaces each loop's poller, and waits for that. Channels
// move over with their interests and see no event.
func (g *Group) RebuildSelectors(ctx context.Context) error {
	if err := g.info.require(CapRebuild); err != nil {
		return err
	}
	if g.InEventLoop() {
		return ErrOnLoop
	}
	for _, each := range g.loops {
		loop := each.pick()
		done := &Future[struct{}]{loop: loop}
		queued := loop.offer(followUp(func() { done.fail(loop.rebuild()) }))
		if !queued {
			return ErrShutdown
		}
		if _, err := done.Wait(ctx); err != nil {
			return fmt.Errorf("gyre: rebuilding the poller of loop %d: %w", loop.id, err)
		}
	}
	return nil
}

// A Chooser returns the index of the loop for the next channel or task, which
// is taken modulo their number. It is called from any goroutine, and must not
// alter loops.
type Chooser func(loops []EventLoop) int
