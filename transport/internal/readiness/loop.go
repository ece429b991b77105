//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package readiness

import (
	"errors"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/internal/netsock"
	"github.com/gyre/gyre/transport/internal/sock"
	"github.com/gyre/gyre/transport/internal/tokens"
)

const (
	// MaxEvents is the most that one Wait is asked for. More would save few calls. And
	// when handlers pass work to goroutines, a larger batch would have left the CPU's
	// cache before their answers came.
	MaxEvents = 64
	minEvents = 4
)

// Transport is a [core.Transport] on a kind of [Poller].
type Transport struct {
	netsock.Network
	Name      string
	NewPoller func() (Poller, error)
	Syscalls  Syscalls
	// Splices lets joined channels move bytes through pipes on Linux, which bypasses Syscalls.
	Splices bool
}

// Info implements [core.Transport].
func (t Transport) Info() core.TransportInfo { return core.TransportInfo{Name: t.Name} }

// NewLoop implements [core.Transport].
func (t Transport) NewLoop(base *core.Loop) (core.Driver, error) {
	l := &Loop{}
	if err := t.Init(l, base); err != nil {
		return nil, err
	}
	return l, nil
}

// Init is NewLoop for a Loop that is part of a larger driver.
func (t Transport) Init(l *Loop, base *core.Loop) error {
	poller, err := t.NewPoller()
	if err != nil {
		return err
	}
	*l = Loop{
		Loop: base, poller: poller, newPoller: t.NewPoller, syscalls: t.Syscalls, splices: t.Splices,
		events: l.firstEvents[:], ready: l.firstReady[:0], memory: readMemory{borrowed: base.Group().Transport().LoopPerChannel},
	}
	return nil
}

// Loop is the [core.Poller] of a [Transport].
type Loop struct {
	*core.Loop
	poller    Poller
	newPoller func() (Poller, error)
	syscalls  Syscalls
	splices   bool

	watched tokens.Table[watcher]
	events  []Event
	ready   []readyWatch
	memory  readMemory

	// A loop with one channel needs no more than these. It wakes with a cold
	// cache, where each separate allocation would be another miss.
	firstEvents [minEvents]Event
	firstReady  [1]readyWatch

	_ cpu.CacheLinePad // The next loop's may be allocated right behind it.
}

// watch is a descriptor's entry in its loop.
type watch struct {
	loop     *Loop
	fd       int32
	token    int32
	interest Interest // what its owner wants to hear of
	watched  Interest // what the poller was last told, which may include more
	splicing bool     // Only an endpoint uses it, but here it fits in padding.
	guard    sock.Guard
}

// watcher is an endpoint or an acceptor, which embeds its watch.
type watcher interface {
	entry() *watch
	serve(ready Interest)
}

func (w *watch) entry() *watch { return w }

func (w *watch) reading() bool { return w.interest&Readable != 0 }

// readyWatch holds the entry rather than its token, so that an event for a
// closed descriptor cannot reach the one that reuses its number.
type readyWatch struct {
	owner watcher
	watch *watch
	ready Interest
}

// Wait implements [core.Poller].
func (l *Loop) Wait(timeout time.Duration) (int, error) {
	n, err := l.poller.Wait(l.events, timeout)
	if err != nil {
		return 0, err
	}
	l.ready = l.ready[:0]
	for _, event := range l.events[:n] {
		if owner := l.watched.Get(event.Token); owner != nil {
			if w := owner.entry(); w.watched&event.Ready != 0 {
				l.ready = append(l.ready, readyWatch{owner, w, event.Ready})
			}
		}
	}
	return len(l.ready), nil
}

// Dispatch implements [core.Poller].
func (l *Loop) Dispatch() {
	for _, event := range l.ready {
		w := event.watch
		if event.ready&w.watched&^w.interest != 0 {
			_ = w.set(Readable, false)
		}
		if ready := event.ready & w.interest; ready != 0 {
			event.owner.serve(ready)
		}
	}
	clear(l.ready)
	if l.memory.borrowed {
		l.memory.giveBack()
	}
}

// Wake implements [core.Driver].
func (l *Loop) Wake() { l.poller.Wake() }

// Release implements [core.Driver].
func (l *Loop) Release() error { return l.poller.Close() }

// Rebuild implements [core.Rebuilder].
func (l *Loop) Rebuild() error {
	poller, err := l.newPoller()
	if err != nil {
		return err
	}
	for owner := range l.watched.All() {
		w := owner.entry()
		if w.watched == 0 {
			continue
		}
		if err := poller.Watch(int(w.fd), w.token, 0, w.watched); err != nil {
			return errors.Join(err, poller.Close())
		}
	}
	_ = l.poller.Close() // it may be broken, which is why it is being replaced
	l.poller = poller
	return nil
}

func (l *Loop) add(owner watcher) {
	w := owner.entry()
	w.loop, w.token = l, l.watched.Add(owner)
	// Room for both directions of each descriptor, and for a wake.
	if len(l.events) < MaxEvents && len(l.events) <= 2*l.watched.Len() {
		l.events = make([]Event, min(2*len(l.events), MaxEvents))
	}
}

// set turns one direction on or off. Turning off cannot fail: the direction is
// then ignored, and a poller that goes on reporting it is rebuilt.
func (w *watch) set(direction Interest, on bool) error {
	to := w.interest &^ direction
	if on {
		to |= direction
	}
	if to != w.watched {
		err := w.loop.poller.Watch(int(w.fd), w.token, w.watched, to)
		if err != nil && on {
			return err
		}
	}
	w.interest, w.watched = to, to
	return nil
}

// ignoreInput turns reading off, but tells the poller only if that reports input. Most
// pauses end first, and a stream that has read its FIN is usually closed at once.
func (w *watch) ignoreInput() { w.interest &^= Readable }

// remove must come before the descriptor is closed. Closing alone would leave it
// watched for as long as a copy exists.
func (w *watch) remove(mayHaveCopies bool) {
	w.guard.Close()
	if forgetter, ok := w.loop.poller.(Forgetter); ok && w.watched != 0 && !mayHaveCopies && !w.guard.Controlled() {
		forgetter.Forget(w.token)
		w.watched = 0
	}
	_ = w.set(Readable|Writable, false)
	w.loop.watched.Remove(w.token)
}
