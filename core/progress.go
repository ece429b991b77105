package core

// This file owns the watch on output that waits for the peer. It applies the
// stall and close timeouts, ends a close once the output is acknowledged, and
// tells the meter of progress. No kernel reports acknowledgements as events, so
// it looks on a timer.

import (
	"fmt"
	"strings"
	"time"
)

const (
	firstAckCheck = time.Millisecond
	maxAckCheck   = 100 * time.Millisecond
	stallCheck    = time.Second
	// maxQuietCheck spaces out the looks at a stalled peer that no timeout applies to.
	maxQuietCheck = 8 * time.Second
	// blindLinger is how long a closing channel whose transport cannot see
	// acknowledgements waits for a silent peer.
	blindLinger = 2 * time.Second

	// Input to a closed TCP socket brings a reset, which makes some clients drop an
	// answer that they have not read. So a closing channel looks for more input for
	// uploadGrace. If some comes it waits for uploadQuiet of silence, within
	// maxUploadLinger or that share of the close timeout.
	uploadGrace       = 120 * time.Millisecond
	uploadQuiet       = time.Second
	maxUploadLinger   = 5 * time.Second
	uploadLingerShare = 6
)

type progressWatch struct {
	ch        *Channel
	timer     *Timer
	interval  time.Duration
	patience  time.Duration // as it was when the watch began
	lingering bool          // FIN has been sent, and only the peer is awaited

	delivered  int64
	movedAt    time.Duration // when delivered last changed
	heardInput bool
	heardAt    time.Duration
	startedAt  time.Duration
}

// patienceOf returns how long the output may now stall, or zero for no limit.
func patienceOf(ch *Channel) (limit time.Duration) {
	config, blocked := ch.config(), ch.sender.blocked()
	if blocked {
		limit = config.stallTimeout
	}
	closing := !ch.life.live() || blocked && (ch.life.ending() || ch.pipeline.toldOfShutdown())
	if closing && (limit == 0 || config.closeTimeout < limit) {
		limit = config.closeTimeout
	}
	return limit
}

func lingers(ch *Channel) bool { return ch.life.state() == lifeState{stageClosing, outputEnded} }

func (w *progressWatch) noteInput() { w.heardInput = true }

// ensure starts the watch, or starts it again if what it waits for has changed.
func (w *progressWatch) ensure() {
	ch := w.ch
	patience, lingering := patienceOf(ch), lingers(ch)
	if w.timer != nil && w.lingering == lingering && (w.patience == 0) == (patience == 0) && patience >= w.patience {
		return
	}
	w.stop()
	now := ch.loop.elapsed()
	*w = progressWatch{ch: ch, patience: patience, lingering: lingering, movedAt: now, heardAt: now, startedAt: now}
	delivered, known := ch.sender.delivered(ch)
	w.delivered = delivered
	if !ch.loop.group.drain.forced() || !w.satisfied(known, now) {
		w.lookLater(patience)
	}
}

func (w *progressWatch) lookLater(patience time.Duration) {
	switch {
	case w.lingering:
		w.interval = min(max(2*w.interval, firstAckCheck), maxAckCheck)
	case patience == 0:
		w.interval = min(max(w.ch.loop.elapsed()-w.movedAt, stallCheck), maxQuietCheck)
	default:
		w.interval = stallCheck
	}
	if patience > 0 {
		w.interval = min(w.interval, max(patience/8, firstAckCheck))
	}
	w.timer = w.ch.after(w.interval, func() { w.look(false) })
}

// look notes any progress. It gives up on the peer only when it is called again
// after the loop has caught up with its I/O, since the loop may be what stalled.
func (w *progressWatch) look(caughtUp bool) {
	ch, now := w.ch, w.ch.loop.elapsed()
	patience := patienceOf(ch)
	if !ch.Active() || patience == 0 && !ch.sender.blocked() {
		w.timer = nil
		return
	}
	known := w.measure(now)
	if w.heardInput {
		w.heardInput, w.heardAt = false, now
	}
	switch timer := w.timer; {
	case w.satisfied(known, now):
	case patience == 0 || now-w.movedAt < patience:
		w.lookLater(patience)
	case caughtUp:
		ch.life.fire(ch, broke, ch.opError("write", fmt.Errorf("%w for %v", ErrStalled, patience)))
	default:
		ch.loop.sweep.then(ch.loop, func() {
			if w.timer == timer {
				w.look(true)
			}
		})
	}
}

// measure asks the kernel how far the peer has come, and reports whether it knows.
func (w *progressWatch) measure(now time.Duration) (known bool) {
	delivered, known := w.ch.sender.delivered(w.ch)
	if delivered != w.delivered {
		w.delivered, w.movedAt = delivered, now
		w.ch.meter.noteProgress(w.ch)
	}
	return known
}

// stalledFor returns how long the peer has acknowledged nothing, and whether
// bytes in the kernel still wait for it. A FIN alone counts as one byte there.
func (w *progressWatch) stalledFor() (stalled time.Duration, unacknowledged bool) {
	now := w.ch.loop.elapsed()
	known := w.measure(now)
	_, sent := w.ch.sender.positions()
	return now - w.movedAt, known && sent-w.delivered > 1
}

func (w *progressWatch) stop() {
	if w.timer != nil {
		w.timer.Cancel()
		w.timer = nil
	}
}

// satisfied closes a lingering channel whose peer has all the output, and reports
// whether it did.
func (w *progressWatch) satisfied(known bool, now time.Duration) bool {
	_, sent := w.ch.sender.positions()
	done := known && w.delivered == sent && !w.awaitsUpload(now) || !known && now-w.heardAt >= min(blindLinger, w.patience)
	if w.lingering && done {
		w.ch.life.fire(w.ch, peerSatisfied, nil)
	}
	return w.lingering && done
}

// awaitsUpload reports whether a peer that has been answered may still be sending.
func (w *progressWatch) awaitsUpload(now time.Duration) bool {
	ch, group := w.ch, w.ch.loop.group
	if !w.lingering || w.delivered == 0 || group.drain.forced() || !resetsOnLateInput(ch) ||
		now-w.startedAt >= min(maxUploadLinger, w.patience/uploadLingerShare) {
		return false
	}
	if w.heardAt > w.startedAt && now-w.heardAt < uploadQuiet {
		return true
	}
	return ch.in.seen() && now-w.startedAt < uploadGrace || ch.in.unread(ch) > 0
}

func resetsOnLateInput(ch *Channel) bool {
	return ch.loop.group.info.Lacks&CapOSSockets == 0 && strings.HasPrefix(ch.config().network, "tcp")
}
