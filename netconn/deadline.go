package netconn

import (
	"sync"
	"time"
)

// A deadline is guarded by mu, under which it calls onPassed. It runs on Go's
// timers rather than the loop's, so that it holds while the loop is stuck and
// setting it wakes nobody.
type deadline struct {
	mu       *sync.Mutex
	onPassed func()
	at       time.Time
	passed   bool
	timer    *time.Timer
}

// set takes the zero time for none.
func (d *deadline) set(at time.Time) {
	d.at, d.passed = at, false
	if d.timer != nil {
		d.timer.Stop()
	}
	if at.IsZero() {
		return
	}
	switch left := time.Until(at); {
	case left <= 0:
		d.passed = true
		d.onPassed()
	case d.timer == nil:
		d.timer = time.AfterFunc(left, d.check)
	default:
		d.timer.Reset(left)
	}
}

// check looks afresh, since the deadline may have moved as the timer fired.
func (d *deadline) check() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.set(d.at)
}
