package core

import (
	"fmt"
	"time"
)

const (
	firstAckCheck = time.Millisecond
	maxAckCheck   = 100 * time.Millisecond
	maxStallCheck = time.Second
	// blindLinger is how long a closing channel whose transport cannot see
	// acknowledgements waits for a silent peer.
	blindLinger = 2 * time.Second
)

// outputWatch follows output that waits on the peer. No kernel reports
// acknowledgements as events, so it looks on a timer.
type outputWatch struct {
	timer      *Timer
	interval   time.Duration
	progress   int64
	since      time.Duration // when progress last changed
	quietSince time.Duration
	lingering  bool
	heardInput bool
}

// patience is how long the output may now stall, or zero for no limit.
func (ch *Channel) patience() time.Duration {
	var limit time.Duration
	if ch.output.awaitingSent {
		limit = ch.config.stallTimeout
	}
	out := &ch.output
	shuttingDown := ch.extra != nil && ch.extra.toldShutdown
	closing := ch.phase == phaseClosing ||
		out.awaitingSent && (shuttingDown || out.closeWanted || out.closeRequested || out.stage == outputEnding)
	if closing && (limit == 0 || ch.config.closeTimeout < limit) {
		limit = ch.config.closeTimeout
	}
	return limit
}

func (ch *Channel) watchOutput() {
	patience := ch.patience()
	if patience == 0 || ch.phase >= phaseClosed {
		return
	}
	w := &ch.extras().watch
	lingering := ch.phase == phaseClosing && ch.output.stage == outputEnded
	if w.timer != nil && w.lingering == lingering {
		return
	}
	if w.timer != nil {
		w.timer.Cancel()
	}
	now := ch.loop.elapsed()
	unacked, _ := ch.unacked()
	*w = outputWatch{progress: ch.out.sent - unacked, since: now, quietSince: now, lingering: lingering}
	ch.checkOutputLater(patience)
}

func (ch *Channel) checkOutputLater(patience time.Duration) {
	w := &ch.extra.watch
	if w.lingering {
		w.interval = min(max(2*w.interval, firstAckCheck), maxAckCheck)
	} else {
		w.interval = maxStallCheck
	}
	// Scheduling fails only when a forced shutdown is aborting the channel anyway.
	w.timer, _ = ch.Schedule(min(w.interval, max(patience/8, firstAckCheck)), ch.checkOutput)
}

func (ch *Channel) checkOutput() {
	w := &ch.extra.watch
	w.timer = nil
	patience := ch.patience()
	if patience == 0 {
		return
	}
	now := ch.loop.elapsed()
	unacked, known := ch.unacked()
	if progress := ch.out.sent - unacked; progress != w.progress {
		w.progress, w.since = progress, now
	}
	if w.heardInput {
		w.heardInput, w.quietSince = false, now
	}
	switch stalled := now-w.since >= patience; {
	case w.lingering && known && unacked == 0:
		ch.terminate(nil, false)
	case w.lingering && !known && now-w.quietSince >= min(blindLinger, patience):
		ch.terminate(nil, false)
	case stalled:
		ch.breakOff(ch.opError("write", fmt.Errorf("%w for %v", ErrStalled, patience)))
	default:
		ch.checkOutputLater(patience)
	}
}

func (ch *Channel) unacked() (n int64, known bool) {
	if reporter, ok := ch.endpoint.(AckReporter); ok && !ch.config.datagrams {
		if n, err := reporter.Unacked(); err == nil {
			return int64(n), true
		}
	}
	return 0, false
}
