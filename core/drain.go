package core

// This file owns how far a group's shutdown has come, and which channels it is
// waiting for. Any goroutine may use it.

import (
	"sync"
	"sync/atomic"
	"time"
)

type groupStage int32

const (
	groupRunning  groupStage = iota
	groupDraining            // it takes no listener
	groupSealed              // it takes no channel either
	groupEnding              // its channels have closed, and its loops are ending
)

type drain struct {
	reached    atomic.Int32
	pastLimits atomic.Bool // a Shutdown has run out of time

	mu     sync.Mutex
	held   map[*Channel]struct{}
	unheld chan struct{} // closed when held becomes empty
	lost   error         // the first cause given to noteLoss
	grace  *time.Timer
	ended  bool // the group has terminated, so no grace may start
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
	if d.stage() == groupRunning {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if ch.life.held() && ch.life.live() {
		if d.held == nil {
			d.held = map[*Channel]struct{}{}
		}
		d.held[ch] = struct{}{}
	} else if delete(d.held, ch); len(d.held) == 0 && d.unheld != nil {
		close(d.unheld)
		d.unheld = nil
	}
}

// awaitNoHolds returns once there has been a moment when no channel was held.
func (d *drain) awaitNoHolds() {
	unheld := make(chan struct{})
	d.mu.Lock()
	if len(d.held) == 0 {
		close(unheld)
	} else {
		d.unheld = unheld
	}
	d.mu.Unlock()
	<-unheld
}

// noteLoss records why a channel's output was given up during shutdown, for Shutdown to return.
func (d *drain) noteLoss(cause error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.stage() != groupRunning && d.lost == nil {
		d.lost = cause
	}
}

func (d *drain) loss() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.lost
}

// startGrace calls over after deadlineGrace, unless the group terminates first.
func (d *drain) startGrace(over func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.ended {
		d.grace = time.AfterFunc(deadlineGrace, over)
	}
}

func (d *drain) stopGrace() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ended = true; d.grace != nil {
		d.grace.Stop()
	}
}
