package oio

import (
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// alarmThreads caps the threads that alarms hold in the whole process. With more
// than that pending, the runtime is awake often enough for its own timers.
var alarmThreads = make(chan struct{}, 4)

// An alarm ends a sleep of under a millisecond on time. An idle runtime would
// round it up, since it waits for its timers in epoll_wait.
type alarm struct{ pending atomic.Bool }

func (a *alarm) set(s *sleeper, timeout time.Duration) {
	if timeout >= time.Millisecond || a.pending.Load() {
		return
	}
	select {
	case alarmThreads <- struct{}{}:
	default:
		return // the sleep's own timeout still holds
	}
	a.pending.Store(true)
	s.errands.Go(func() {
		span := unix.NsecToTimespec(int64(timeout))
		_ = unix.Nanosleep(&span, nil) // if a signal cuts it short, the loop sets another
		<-alarmThreads
		a.pending.Store(false)
		s.wake()
	})
}
