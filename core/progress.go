package core

// This file owns the watch on output that waits for the peer. The watch applies the stall
// and close timeouts, closes the socket once the peer has acknowledged the output, and
// tells the meter of progress. No kernel reports acknowledgements as events, so the watch
// asks on a timer.

import (
	"fmt"
	"strings"
	"time"
)

const (
	// After FIN has been sent, the time between looks doubles from firstAckCheck to
	// maxAckCheck. Before that it is stallCheck, or less if the timeout is short.
	firstAckCheck = time.Millisecond
	maxAckCheck   = 100 * time.Millisecond
	stallCheck    = time.Second
	// maxQuietCheck is the longest time between looks at a stalled peer to which no timeout applies.
	maxQuietCheck = 8 * time.Second
	// blindLinger is how long a closing channel whose transport cannot see
	// acknowledgements waits for a silent peer.
	blindLinger = 2 * time.Second

	// A TCP socket that has been closed answers input with a reset, which makes some
	// clients drop an answer that they have not yet read. So a closing channel waits
	// uploadGrace to see whether more input comes. If some does, it waits for uploadQuiet
	// of silence. In all it waits at most maxUploadLinger, and at most the close timeout
	// divided by uploadLingerShare.
	uploadGrace       = 120 * time.Millisecond
	uploadQuiet       = time.Second
	maxUploadLinger   = 5 * time.Second
	uploadLingerShare = 6
)

type progressWatch struct {
	ch        *Channel
	timer     *Timer
	interval  time.Duration
	patience  time.Duration // the result of patienceOf when the watch began
	lingering bool          // FIN has been sent, and the channel waits only for the peer

	delivered  int64         // the position that the peer had acknowledged at the last look
	movedAt    time.Duration // when delivered last changed
	heardInput bool          // input has arrived since the last look
	heardAt    time.Duration // the last look that found heardInput set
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

// lingers reports whether a closing channel has sent its FIN, and waits only for the peer.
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

// look checks the peer's progress. If the time has run out it does not yet give up, because
// the loop may be what stalled. It waits until the loop has caught up with its I/O, and
// then looks again with caughtUp set.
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

// measure asks the kernel how much the peer has acknowledged, and reports whether the
// kernel could tell.
func (w *progressWatch) measure(now time.Duration) (known bool) {
	delivered, known := w.ch.sender.delivered(w.ch)
	if delivered != w.delivered {
		w.delivered, w.movedAt = delivered, now
		w.ch.meter.noteProgress(w.ch)
	}
	return known
}

// stalledFor returns how long the peer has acknowledged nothing, and whether bytes in the
// kernel still wait for it. The kernel counts an unacknowledged FIN as one byte, which is
// ignored.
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

// resetsOnLateInput reports whether the channel is a real TCP socket, whose kernel answers
// input after a close with a reset.
func resetsOnLateInput(ch *Channel) bool {
	return ch.loop.group.info.Lacks&CapOSSockets == 0 && strings.HasPrefix(ch.config().network, "tcp")
}
