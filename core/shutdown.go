package core

// This file owns a group's shutdown: its order, how far it has come, and what its deadline does.

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gyre/gyre/internal/holdset"
)

// deadlineGrace is how long channels get to close gracefully after a shutdown's deadline,
// if they were not the ones that kept it waiting.
const deadlineGrace = 250 * time.Millisecond

// Shutdown drains the group and waits for its termination. In order, it stops
// accepting, tells each pipeline, waits until no channel has a hold, closes the
// channels gracefully, runs the remaining tasks and hooks, waits out the quiet
// period and cancels timers. Timers, reads and dials work until the channels have
// closed. If it had to give up some channel's output meanwhile, it returns that
// channel's cause, such as [ErrStalled].
//
// When ctx ends first, Shutdown returns its error at once, and the loops refuse
// tasks. Channels that are held or stalled are aborted. The others are closed
// gracefully, and aborted only if that takes more than 250 ms. A loop that is stuck
// in a task does its part when the task returns. Shutdown may be called more than
// once. It fails with [ErrOnLoop] wherever it would wait for its own caller.
func (g *Group) Shutdown(ctx context.Context) error {
	if g.InEventLoop() || g.workers.HasCaller() {
		return ErrOnLoop
	}
	first := g.advance(groupDraining)
	if first {
		go g.shutDown()
	}
	if _, err := g.terminated.Wait(ctx); err != nil {
		err = fmt.Errorf("gyre: shutdown cut short: %w", err)
		g.force(err)
		return err
	}
	if lost := g.drain.lost.Load(); lost != nil {
		return *lost
	}
	return nil
}

// Terminated returns the future that completes, never with an error, once the
// group has shut down and none of its goroutines or descriptors remains.
func (g *Group) Terminated() *Future[struct{}] { return g.terminated }

// advance moves the shutdown's stage forward. It takes the lock under which listeners and
// loops are added, so none is added after its stage has passed.
func (g *Group) advance(to groupStage) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.drain.advance(to)
}

func (g *Group) shutDown() {
	g.closeListeners()
	g.closeChannels()
	g.arriving.Wait()
	g.advance(groupSealed)
	g.stopDials()
	g.closeChannels() // This closes channels that were dialled or accepted during the first pass.
	g.advance(groupEnding)
	for _, loop := range g.livingLoops() {
		loop.drain()
	}
	g.loopCount.Wait()
	g.pipes.Close()
	g.output.End()
	close(g.loopsEnded)
	g.helpers.Wait()
	g.terminated.complete(struct{}{}, nil)
}

func (g *Group) closeListeners() {
	g.mu.Lock()
	listeners := slices.Collect(maps.Keys(g.listeners))
	g.mu.Unlock()
	for _, listener := range listeners {
		listener.Close()
	}
	for _, listener := range listeners {
		<-listener.closed.Done()
	}
}

func (g *Group) closeChannels() {
	channels := g.openChannels()
	var told sync.WaitGroup
	told.Add(len(channels))
	onEach(channels, func(ch *Channel) {
		defer told.Done()
		ch.tellOfShutdown()
	})
	told.Wait()
	// A held channel may need any other channel to produce its answer, so none closes until
	// no hold is left.
	g.drain.held.AwaitEmpty()
	onEach(channels, func(ch *Channel) { ch.life.fire(ch, closeFellDue, nil) })
	for _, ch := range channels {
		<-ch.Closed().Done()
	}
}

// onEach runs step for each channel, as a task on that channel's loop.
func onEach(channels []*Channel, step func(*Channel)) {
	for _, ch := range channels {
		ch.loop.post(followUp(func() { step(ch) }))
	}
}

func (ch *Channel) tellOfShutdown() {
	if ch.life.live() {
		ch.pipeline.tellOfShutdown()
		ch.loop.group.drain.noteHolds(ch)
		ch.service.notify(ch)
	}
}

// force cuts the shutdown short when the context of a Shutdown has ended.
func (g *Group) force(cause error) {
	g.advance(groupSealed)
	first := g.drain.force()
	if !first {
		return
	}
	g.stopDials()
	onEach(g.openChannels(), func(ch *Channel) { ch.meetDeadline(cause) })
	// The grace is real time even for a loop whose clock a test moves.
	grace := time.AfterFunc(deadlineGrace, func() {
		onEach(g.openChannels(), func(ch *Channel) { ch.endGrace(cause) })
	})
	g.terminated.OnComplete(func(struct{}, error) { grace.Stop() })
	for _, loop := range g.livingLoops() {
		loop.refuseTasks()
	}
}

// meetDeadline aborts a channel that has kept the shutdown waiting, by a hold or by stalled
// output. It closes any other channel gracefully.
func (ch *Channel) meetDeadline(cause error) {
	ch.tellOfShutdown()
	who, still := ch.progress.probe(ch)
	if who == Peer && (still >= deadlineGrace || ch.loop.clock != nil) || ch.life.live() && ch.life.held() {
		ch.life.fire(ch, aborted, cause)
	} else if ch.life.state().stage != stageFinished {
		ch.life.fire(ch, closeFellDue, nil)
		ch.service.serve(ch)
	}
}

// endGrace ends a channel that is still open after deadlineGrace. The close is clean if the
// peer has all the output, as far as the transport can tell. Otherwise it is an abort.
func (ch *Channel) endGrace(cause error) {
	if ch.life.state().stage != stageFinished {
		ch.service.serve(ch)
	}
	written, _ := ch.sender.positions(ch)
	if delivered, _ := ch.sender.delivered(ch); delivered == written {
		ch.life.fire(ch, peerSatisfied, nil)
	}
	ch.life.fire(ch, aborted, cause)
}

func (g *Group) enrollListener(l *Listener) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.drain.stage() != groupRunning {
		return false
	}
	g.listeners[l] = struct{}{}
	return true
}

func (g *Group) withdrawListener(l *Listener) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.listeners, l)
}

// Go runs work on a new goroutine, which [Group.Shutdown] and [Group.Terminated] wait for. It
// is for work that must finish even if its channel has gone. It fails with [ErrShutdown] once
// a shutdown has closed the channels.
func (g *Group) Go(work func()) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.drain.stage() >= groupSealed {
		return ErrShutdown
	}
	g.helpers.Go(work)
	return nil
}

type groupStage int32

const (
	groupRunning  groupStage = iota
	groupDraining            // it takes no listener
	groupSealed              // it takes no channel either
	groupEnding              // its channels have closed, and its loops are ending
)

// A drain is how far a shutdown has come, and which channels it is waiting for. Any goroutine may use it.
type drain struct {
	reached    atomic.Int32
	pastLimits atomic.Bool // a Shutdown has run out of time

	held holdset.Set[*Channel]
	lost atomic.Pointer[error] // the first cause given to noteLoss
}

func (d *drain) stage() groupStage { return groupStage(d.reached.Load()) }

// advance moves the stage forward to to, and reports whether that changed it. The caller
// must hold the group's lock.
func (d *drain) advance(to groupStage) bool {
	moves := d.stage() < to
	if moves {
		d.reached.Store(int32(to))
	}
	return moves
}

// force notes that a Shutdown has run out of time, and reports whether it is the first to do so.
func (d *drain) force() bool  { return d.pastLimits.CompareAndSwap(false, true) }
func (d *drain) forced() bool { return d.pastLimits.Load() }

// noteHolds is called whenever a channel may have gained its first hold or lost its last. A
// hold is recorded as it is taken. So if a handler takes one on a channel and then releases
// one on another, the shutdown never sees a moment without holds.
func (d *drain) noteHolds(ch *Channel) {
	if d.stage() != groupRunning {
		d.held.Update(ch, func() bool { return ch.life.held() && ch.life.live() })
	}
}

// noteLoss records why a channel's output was given up during shutdown, for Shutdown to return.
func (d *drain) noteLoss(cause error) {
	if d.stage() != groupRunning {
		d.lost.CompareAndSwap(nil, new(cause))
	}
}
