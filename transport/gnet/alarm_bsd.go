//go:build darwin || dragonfly || freebsd || netbsd || openbsd

package gnet

import (
	"sync"
	"time"

	"github.com/gyre/gyre/transport/internal/waker"
)

// alarm makes a descriptor readable after a delay.
type alarm struct {
	bell  waker.Waker
	timer *time.Timer

	mu     sync.Mutex // a timer that was stopped too late must not ring a closed bell
	closed bool
}

func newAlarm() (*alarm, error) {
	b, err := newBell()
	if err != nil {
		return nil, err
	}
	a := &alarm{bell: b}
	a.timer = time.AfterFunc(maxAlarm, a.ring)
	return a, nil
}

func (a *alarm) ring() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.closed {
		a.bell.Wake()
	}
}

func (a *alarm) descriptor() int { return a.bell.Reader }

func (a *alarm) set(delay time.Duration) { a.timer.Reset(delay) }

func (a *alarm) close() error {
	a.timer.Stop()
	a.mu.Lock()
	defer a.mu.Unlock()
	a.closed = true
	return a.bell.Close()
}
