package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gyre/gyre/internal/yield"

	"github.com/petermattis/goid"
)

// A Group owns event loops of one transport, and the channels on them. Any
// goroutine may call its methods; those that wait fail with [ErrOnLoop] on the
// group's own loops.
type Group struct {
	transport      Transport
	info           TransportInfo
	config         groupConfig
	sleepsInKernel bool
	// loops are those made up front. With a loop per channel there is one, for
	// housekeeping.
	loops []EventLoop

	turn    atomic.Uint64
	loopIDs atomic.Int64
	ioRatio atomic.Int32
	backlog atomic.Int64 // of all channels

	strayMessage sync.Once // for the warning

	goroutinesMu sync.RWMutex
	goroutines   map[int64]struct{}

	mu           sync.Mutex
	stage        groupStage
	living       map[*Loop]struct{}
	channelLoops int
	retired      Stats
	listeners    map[*Listener]struct{}
	channels     []*Channel
	lost         error // why output was given up during shutdown

	dials      context.Context // ends when dials may no longer succeed
	stopDials  context.CancelFunc
	loopCount  sync.WaitGroup
	loopsEnded chan struct{}
	helpers    sync.WaitGroup // goroutines that are not loops
	terminated *Future[struct{}]
}

// NewGroup starts a group on a transport. Channel options given here are the
// defaults of all its channels. Any goroutine may call it.
func NewGroup(transport Transport, options ...Option) (*Group, error) {
	if transport == nil {
		return nil, errors.New("gyre: the transport is nil")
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
		goroutines:     map[int64]struct{}{},
		living:         map[*Loop]struct{}{},
		listeners:      map[*Listener]struct{}{},
		loopsEnded:     make(chan struct{}),
		terminated:     &Future[struct{}]{},
	}
	g.ioRatio.Store(int32(config.ioRatio))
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
		g.loopCount.Add(1)
		loop, err := g.startLoop(false)
		if err != nil {
			for _, earlier := range g.loops {
				earlier.pick().refuseTasks()
			}
			g.loopCount.Wait()
			g.stopDials()
			return fmt.Errorf("gyre: making %s loop %d of %d: %w", g.info.Name, made+1, count, err)
		}
		g.loops = append(g.loops, loop.driver)
	}
	return nil
}

// startLoop takes over one unit of loopCount. An ephemeral loop starts occupied.
func (g *Group) startLoop(ephemeral bool) (*Loop, error) {
	l := &Loop{group: g, id: g.loopIDs.Add(1) - 1, epoch: time.Now(), ephemeral: ephemeral}
	l.scratch.keepsChunks = !ephemeral
	l.scratch.scribbles = g.config.scribble
	if ephemeral {
		l.occupants = 1
	}
	if g.sleepsInKernel {
		l.yield = yield.New((*yieldingLoop)(l))
	}
	driver, err := g.transport.NewLoop(l)
	if err != nil {
		g.loopEnded(l)
		return nil, err
	}
	l.driver = driver
	l.clock, _ = driver.(Clock)
	l.batcher, _ = driver.(SendBatcher)

	g.mu.Lock()
	g.living[l] = struct{}{}
	stage := g.stage
	g.mu.Unlock()
	if stage >= groupDraining {
		l.advance(StateShuttingDown)
	}
	if stage >= groupSealed {
		l.refuseTasks()
	}

	switch driver := driver.(type) {
	case Poller:
		go l.run(driver)
	case Host:
		err = driver.Start()
	default:
		err = errors.Join(fmt.Errorf("gyre: %T is neither a Poller nor a Host", driver), driver.Release())
	}
	if err != nil {
		g.loopEnded(l)
		return nil, err
	}
	return l, nil
}

func (g *Group) loopEnded(l *Loop) {
	g.noteLoopGoroutine(l.goroutine.Swap(0), 0)
	g.mu.Lock()
	delete(g.living, l)
	g.retired.add(l.Stats())
	if l.ephemeral {
		g.channelLoops--
	}
	g.mu.Unlock()
	g.loopCount.Done()
}

// occupyLoop finds the loop for a new channel or listener, and occupies it.
func (g *Group) occupyLoop(wanted *Loop) (*Loop, error) {
	if wanted == nil && g.info.LoopPerChannel {
		return g.startChannelLoop()
	}
	if wanted == nil {
		wanted = g.pick()
	}
	if !wanted.occupy() {
		return nil, ErrShutdown
	}
	return wanted, nil
}

func (g *Group) startChannelLoop() (*Loop, error) {
	g.mu.Lock()
	var err error
	if limit := g.info.MaxChannels; g.stage >= groupSealed {
		err = ErrShutdown
	} else if limit > 0 && g.channelLoops >= limit {
		err = fmt.Errorf("%w: this %s group is capped at %d", ErrTooManyChannels, g.info.Name, limit)
	} else {
		g.channelLoops++
		g.loopCount.Add(1)
	}
	g.mu.Unlock()
	if err != nil {
		return nil, err
	}
	return g.startLoop(true)
}

func (g *Group) noteLoopGoroutine(old, current int64) {
	g.goroutinesMu.Lock()
	defer g.goroutinesMu.Unlock()
	delete(g.goroutines, old)
	if current != 0 {
		g.goroutines[current] = struct{}{}
	}
}

func (g *Group) onOwnLoop() bool {
	g.goroutinesMu.RLock()
	defer g.goroutinesMu.RUnlock()
	_, ok := g.goroutines[goid.Get()]
	return ok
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

// Loops iterates over the loops that have not terminated, oldest first.
func (g *Group) Loops() iter.Seq[EventLoop] {
	return func(yield func(EventLoop) bool) {
		loops := g.livingLoops()
		slices.SortFunc(loops, func(a, b *Loop) int { return cmp.Compare(a.id, b.id) })
		for _, loop := range loops {
			if !yield(loop.driver) {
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
	if g.onOwnLoop() {
		return ErrOnLoop
	}
	for _, each := range g.loops {
		loop := each.pick()
		done := &Future[struct{}]{loop: loop}
		if !loop.post(followUp(func() { done.fail(loop.rebuild()) })) {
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
