// This file owns the line in which the channels that share a limiter wait their turn.

package shape

import (
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/gyre/gyre/internal/linkedlist"
)

const (
	// turn is the most bytes that a channel gets when it has to wait, so that the
	// other channels on its limiter do not wait behind a large message.
	turn = 16 << 10
	// rateCheck is how often the first in a line looks whether the rate has changed.
	rateCheck = 100 * time.Millisecond
	// longestWait is the longest that any other goes without looking.
	longestWait = time.Minute
)

// A line serves the handlers of one limiter, from any loops, in the order they came. Only
// the first holds a reservation. A limiter can take back only its latest one, and keeps
// each to the rate at which it was made, so more would outlast their channels and their rate.
type line struct {
	limiter *rate.Limiter
	users   int // guarded by lines

	mu          sync.Mutex
	waiting     linkedlist.List[*ticket]
	limit       rate.Limit       // the rate at the last look
	reserved    int              // the bytes that the first ticket waits for, or zero
	reservation rate.Reservation // for those bytes
}

// A ticket is one handler's place in a line, whose mutex guards it.
type ticket struct {
	place   linkedlist.Node[*ticket]
	wanted  int // zero unless it waits
	granted int
	// nudge has the handler ask again. It is called under the mutex, on any loop.
	nudge func()
}

// lines holds the line of each limiter that is in a pipeline.
var lines = struct {
	sync.Mutex
	of map[*rate.Limiter]*line
}{of: map[*rate.Limiter]*line{}}

// lineOf returns the limiter's line. The caller must leave it in the end.
func lineOf(limiter *rate.Limiter) *line {
	lines.Lock()
	defer lines.Unlock()
	l := lines.of[limiter]
	if l == nil {
		l = &line{limiter: limiter, limit: limiter.Limit()}
		lines.of[limiter] = l
	}
	l.users++
	return l
}

// leave gives t's place, and what was reserved for it, to those behind it.
func (l *line) leave(t *ticket, now time.Time) {
	l.mu.Lock()
	first := l.waiting.First() == &t.place
	l.waiting.Remove(&t.place)
	if first {
		l.cancelReservation(now)
		l.nudgeFirst(t)
	}
	l.mu.Unlock()

	lines.Lock()
	defer lines.Unlock()
	l.users--
	if l.users == 0 {
		delete(lines.of, l.limiter)
	}
}

// ask returns how many of the wanted bytes may pass. If none may, t stands in line and
// should ask again after wait, or when it is nudged.
func (l *line) ask(t *ticket, wanted int, now time.Time) (granted int, wait time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if t.wanted == 0 && t.granted == 0 {
		t.wanted, t.place.Value = wanted, t
		l.waiting.PushBack(&t.place)
	}
	l.followRate(now)
	l.serve(t, now)
	granted, t.granted = t.granted, 0
	switch {
	case granted > 0:
		return granted, 0
	case l.reserved == 0:
		return 0, rateCheck
	case l.waiting.First() == &t.place:
		return 0, min(l.reservation.DelayFrom(now), rateCheck)
	}
	// The others are nudged in time. They also look about when their turn should come, so
	// that a blocked loop at the front does not hold up the line.
	seconds := float64(l.waiting.Len()) * float64(l.reserved) / float64(l.limit)
	return 0, max(time.Duration(min(seconds, longestWait.Seconds())*float64(time.Second)), rateCheck)
}

// serve grants the turns that are due, and nudges their owners unless that is the caller.
func (l *line) serve(caller *ticket, now time.Time) {
	before := l.waiting.First()
	for first := before; first != nil; first = l.waiting.First() {
		t := first.Value
		if l.reserved == 0 {
			l.reserve(t.wanted, now)
		}
		if l.reserved == 0 || l.reservation.DelayFrom(now) > 0 {
			break
		}
		t.wanted, t.granted, l.reserved = 0, l.reserved, 0
		l.waiting.Remove(first)
		if t != caller {
			t.nudge()
		}
	}
	if l.waiting.First() != before {
		l.nudgeFirst(caller)
	}
}

func (l *line) nudgeFirst(caller *ticket) {
	if first := l.waiting.First(); first != nil && first.Value != caller {
		first.Value.nudge()
	}
}

// reserve takes tokens for the first ticket, unless the limiter is stopped.
func (l *line) reserve(wanted int, now time.Time) {
	if l.limit <= 0 {
		return
	}
	if l.limit != rate.Inf {
		wanted = min(wanted, l.limiter.Burst())
		if l.limiter.TokensAt(now) < float64(wanted) {
			wanted = min(wanted, turn)
		}
	}
	l.reservation = *l.limiter.ReserveN(now, wanted)
	if l.reservation.OK() { // It is not if the burst has just been lowered.
		l.reserved = wanted
	}
}

func (l *line) cancelReservation(now time.Time) {
	if l.reserved > 0 {
		l.reserved = 0
		l.reservation.CancelAt(now)
	}
}

// followRate makes a new rate count at once. A burst that PerSecond chose follows it, since
// one that suited a low rate would hold a high one back.
func (l *line) followRate(now time.Time) {
	limit, burst := l.limiter.Limit(), l.limiter.Burst()
	if limit != l.limit {
		l.cancelReservation(now)
	}
	if (burst == 0 || burst == burstFor(l.limit)) && burst != burstFor(limit) {
		l.limiter.SetBurstAt(now, burstFor(limit))
	}
	l.limit = limit
}
