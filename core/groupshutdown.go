package core

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
)

type groupStage int

const (
	groupRunning  groupStage = iota
	groupDraining            // takes no listener
	groupSealed              // takes no channel either
	groupForced              // a Shutdown ran out of time
)

// Shutdown drains the group and waits for its termination. In order, it stops
// accepting, tells each pipeline, waits for holds, closes the channels
// gracefully, runs the remaining tasks and hooks, waits out the quiet period
// and cancels timers. Timers, reads and dials work until the channels have
// closed. It reports [ErrStalled] if some channel's output had to be given up.
//
// When ctx ends first, the loops refuse tasks and abort their channels, and
// Shutdown returns ctx's error at once; a loop that is stuck in a task does its
// part when the task returns. Shutdown may be called more than once.
func (g *Group) Shutdown(ctx context.Context) error {
	if g.onOwnLoop() {
		return ErrOnLoop
	}
	g.mu.Lock()
	first := g.stage == groupRunning
	g.stage = max(g.stage, groupDraining)
	g.mu.Unlock()
	if first {
		for _, loop := range g.livingLoops() {
			loop.advance(StateShuttingDown)
		}
		go g.drain()
	}
	_, err := g.terminated.Wait(ctx)
	if err != nil {
		err = fmt.Errorf("gyre: shutdown cut short: %w", err)
		g.force(err)
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.lost
}

// Terminated returns the future that completes, never with an error, once the
// group has shut down and none of its goroutines or descriptors remains.
func (g *Group) Terminated() *Future[struct{}] { return g.terminated }

func (g *Group) drain() {
	g.closeListeners()
	g.closeChannels()
	g.mu.Lock()
	g.stage = max(g.stage, groupSealed)
	g.mu.Unlock()
	g.stopDials()
	g.closeChannels() // those that were dialled meanwhile
	for _, loop := range g.livingLoops() {
		loop.drain()
	}
	g.loopCount.Wait()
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
	awaitEach(channels, (*Channel).announceShutdown)
	awaitEach(channels, (*Channel).closeForShutdown)
}

func (g *Group) openChannels() []*Channel {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.channels)
}

// awaitEach starts step on each channel's loop, and waits until all are done.
func awaitEach(channels []*Channel, step func(ch *Channel, done func())) {
	var pending sync.WaitGroup
	pending.Add(len(channels))
	for _, ch := range channels {
		if !ch.loop.post(followUp(func() { step(ch, pending.Done) })) {
			pending.Done()
		}
	}
	pending.Wait()
}

func (g *Group) force(cause error) {
	g.mu.Lock()
	g.stage = groupForced
	channels := slices.Clone(g.channels)
	g.mu.Unlock()
	g.stopDials()
	for _, ch := range channels {
		ch.Abort(cause)
	}
	for _, loop := range g.livingLoops() {
		loop.refuseTasks()
	}
}

// enroll lists a channel, for shutdown and the budget to find.
func (g *Group) enroll(ch *Channel) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.stage >= groupSealed {
		return false
	}
	ch.slot = int32(len(g.channels))
	g.channels = append(g.channels, ch)
	return true
}

// withdraw undoes enroll. lost, unless nil, says why output was given up.
func (g *Group) withdraw(ch *Channel, lost error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	last := len(g.channels) - 1
	g.channels[last].slot = ch.slot
	g.channels[ch.slot] = g.channels[last]
	g.channels[last] = nil
	g.channels = g.channels[:last]
	if g.stage >= groupDraining && g.lost == nil {
		g.lost = lost
	}
}

func (g *Group) enrollListener(l *Listener) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.stage != groupRunning {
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

// startHelper runs work on a goroutine that termination waits for.
func (g *Group) startHelper(work func()) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.stage >= groupSealed {
		return false
	}
	g.helpers.Go(work)
	return true
}
