package core

// This file owns the watch, a timer that probes a channel while its output waits or it is
// closing. The watch gives up on a peer that takes nothing and on a gate that stays shut,
// and closes the socket once the peer has all the output.

import (
	"fmt"
	"strings"
	"time"
)

const (
	// After FIN has been sent, the time between looks doubles from firstAckCheck to
	// maxAckCheck. Before that it is stallCheck, or less if the patience is short.
	firstAckCheck = time.Millisecond
	maxAckCheck   = 100 * time.Millisecond
	stallCheck    = time.Second
	// maxQuietCheck is the longest time between looks at a stalled peer whose timeout is long, or none.
	maxQuietCheck = 8 * time.Second
	// blindLinger is how long a closing channel whose transport cannot see
	// acknowledgements waits for a silent peer.
	blindLinger = 2 * time.Second
	// gatePatience is how long a channel whose output is ending waits for a gate that lets
	// nothing through, before it gives up the writes that wait there.
	gatePatience = time.Second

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

// terms are what a watch is looking out for.
type terms struct {
	patience  time.Duration // how long the peer may take nothing, or zero for no limit
	forRoom   bool          // the patience is that of a ChannelSet with AbortSlow
	gated     bool          // the output is ending, and waits for gates
	lingering bool          // FIN has been sent, and the channel waits only for the peer
}

func termsOf(ch *Channel) (t terms) {
	config, state, blocked := ch.config(), ch.life.state(), ch.sender.blocked()
	shorten := func(applies bool, limit time.Duration) bool {
		shorter := applies && limit > 0 && (t.patience == 0 || limit < t.patience)
		if shorter {
			t.patience = limit
		}
		return shorter
	}
	shorten(blocked, config.stallTimeout)
	shorten(!state.live() || blocked && (ch.life.ending() || ch.pipeline.toldShutdown), config.closeTimeout)
	t.forRoom = shorten(blocked && ch.meter.owesRoom(), config.slowAfter())
	t.gated = state.output == outputSealed && ch.out.awaitsGates()
	t.lingering = state == lifeState{stageClosing, outputEnded}
	return t
}

type watch struct {
	terms
	ch         *Channel
	timer      *Timer // nil while nothing is watched
	interval   time.Duration
	startedAt  time.Duration
	heardInput bool          // input has arrived since the last look
	heardAt    time.Duration // the last look that found heardInput set
}

var watchKey = NewKey[*watch]("the watch")

// watchPeer starts the watch, or starts it again if its terms have become stricter. It is
// called for a channel that is blocked or ending.
func (ch *Channel) watchPeer() {
	t := termsOf(ch)
	// A SendBatcher leaves every send blocked for a moment, which is not worth a watch unless
	// the program has asked for one.
	usual := t == terms{} || t == terms{patience: AcceptedStallTimeout} && !ch.sender.refused(ch)
	if !ch.Active() || usual && !ch.meter.unwritable() {
		return
	}
	w, ok := watchKey.own(ch)
	if !ok {
		w = watchKey.setOnce(ch, &watch{})
	}
	stricter := t.patience != 0 && (w.patience == 0 || t.patience < w.patience)
	urgent := t.lingering && (ch.loop.group.drain.forced() || ch.in.socketEnded()) // No input is worth waiting for.
	if w.timer == nil || stricter || w.lingering != t.lingering || w.gated != t.gated {
		w.start(ch, t)
	}
	if urgent {
		w.closeIfSatisfied()
	}
}

func (w *watch) start(ch *Channel, t terms) {
	if w.timer != nil {
		w.timer.Cancel()
	}
	now := ch.loop.elapsed()
	*w = watch{terms: t, ch: ch, startedAt: now, heardAt: now}
	ch.progress.sound(ch) // The next probe compares with this one.
	w.lookLater(0)
}

// noteLateInput notes that the peer of a closing channel is still sending.
func (ch *Channel) noteLateInput() {
	if w, ok := watchKey.own(ch); ok {
		w.heardInput = true
	}
}

func (w *watch) lookLater(still time.Duration) {
	switch {
	case w.lingering:
		w.interval = min(max(2*w.interval, firstAckCheck), maxAckCheck)
	case w.gated:
		w.interval = gatePatience / 8
	case w.patience == 0 || w.patience >= AcceptedStallTimeout:
		w.interval = min(max(still, stallCheck), maxQuietCheck)
	default:
		w.interval = stallCheck
	}
	if w.patience > 0 {
		w.interval = min(w.interval, max(w.patience/8, firstAckCheck))
	}
	w.timer = w.ch.after(w.interval, func() { w.look(false) })
}

// look probes the channel. If the peer's time has run out it does not yet give up, because
// the loop may be what stalled. It waits until the loop has caught up with its I/O, and
// then looks again with caughtUp set.
func (w *watch) look(caughtUp bool) {
	ch, now := w.ch, w.ch.loop.elapsed()
	w.terms = termsOf(ch)
	if !ch.Active() || w.terms == (terms{}) && !ch.sender.blocked() {
		w.timer = nil
		return
	}
	if w.heardInput {
		w.heardInput, w.heardAt = false, now
	}
	if w.lingering {
		w.closeIfSatisfied()
	}
	who, still := ch.progress.probe(ch)
	still = min(still, now-w.startedAt)
	switch timer := w.timer; {
	case !ch.Active():
	case w.gated && who != Peer && still >= min(gatePatience, ch.config().closeTimeout):
		ch.out.abandonGates()
		ch.service.notify(ch)
		w.lookLater(still)
	case who == Ourselves || w.patience == 0 || still < w.patience:
		w.lookLater(still)
	case !caughtUp:
		ch.loop.afterSweep(func() {
			if w.timer == timer {
				w.look(true)
			}
		})
	case w.forRoom:
		ch.condemn(slowMemberError(ch))
	default:
		ch.giveUp(ch.opError("write", fmt.Errorf("%w for %v", ErrStalled, w.patience)))
	}
}

// closeIfSatisfied closes the socket of a lingering channel, if that would lose nothing.
func (w *watch) closeIfSatisfied() {
	ch, now := w.ch, w.ch.loop.elapsed()
	_, found := ch.progress.sound(ch)
	satisfied := found.delivered == found.sent && (found.sent == 0 || !w.awaitsUpload(now))
	if found.blind {
		satisfied = now-w.heardAt >= min(blindLinger, w.patience)
	}
	if satisfied {
		ch.life.fire(ch, peerSatisfied, nil)
	}
}

// awaitsUpload reports whether a peer that has been answered may still be sending.
func (w *watch) awaitsUpload(now time.Duration) bool {
	ch, group := w.ch, w.ch.loop.group
	resetsOnLateInput := group.info.Lacks&CapOSSockets == 0 && strings.HasPrefix(ch.config().network, "tcp")
	if !resetsOnLateInput || ch.in.socketEnded() || group.drain.forced() || now-w.startedAt >= min(maxUploadLinger, w.patience/uploadLingerShare) {
		return false
	}
	if w.heardAt > w.startedAt && now-w.heardAt < uploadQuiet {
		return true
	}
	return ch.in.flags.has(inputSeen) && now-w.startedAt < uploadGrace || ch.in.unread(ch) > 0
}
