// This file owns the deadlines of http.ResponseController.

package nethttp

import (
	"os"
	"sync"
	"time"

	"github.com/gyre/gyre/codec/http1"
)

// minStall is the least time that a client gets to take what was written before a deadline.
const minStall = time.Minute

// SetReadDeadline takes the place of the server's body timeout, as it takes that of
// net/http's ReadTimeout.
func (w *response) SetReadDeadline(at time.Time) error {
	if t := w.tunnel.Load(); t != nil && (w.style == tunnelOverHTTP2 || t.isSettled()) {
		return t.SetReadDeadline(at)
	}
	if b := w.body; b != nil {
		b.deadline.set(at, func() { _ = b.Close() })
		_ = w.in.Configure(http1.WithBodyTimeout(0)) // the option is valid, so only an exchange that is over refuses it
	}
	return nil
}

// SetWriteDeadline takes the place of the server's stall timeout. A missed deadline still
// sends what was flushed before it, so a stall timeout remains to bound that.
func (w *response) SetWriteDeadline(at time.Time) error {
	if t := w.tunnel.Load(); t != nil && t.isSettled() {
		return t.SetWriteDeadline(at)
	}
	w.deadline.set(at, func() { w.abort(os.ErrDeadlineExceeded) })
	var stall time.Duration
	if !at.IsZero() {
		stall = max(time.Until(at), minStall)
	}
	_ = w.in.Configure(http1.WithStallTimeout(stall)) // as above
	return nil
}

// A deadline ends the reads or the writes of an exchange if one of them is under way when it
// passes, or begins later. Until then it can be moved. Any goroutine may call its methods.
type deadline struct {
	mu     sync.Mutex
	at     time.Time
	expire func() // makes the calls fail, the waiting ones too
	timer  *time.Timer
	calls  int32 // how many are under way
	over   bool
}

func (d *deadline) set(at time.Time, expire func()) {
	d.update(func() { d.at, d.expire = at, expire })
}

// enter and leave bracket a call that the deadline applies to.
func (d *deadline) enter() { d.update(func() { d.calls++ }) }
func (d *deadline) leave() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.calls--
	if d.calls == 0 && d.timer != nil {
		d.timer.Stop()
	}
}

// update makes a change, and then expires the deadline or sets its timer.
func (d *deadline) update(change func()) {
	d.mu.Lock()
	change()
	var expire func()
	if d.calls > 0 && !d.at.IsZero() {
		switch left := time.Until(d.at); {
		case left <= 0:
			d.over, expire = true, d.expire
		case d.timer == nil:
			d.timer = time.AfterFunc(left, func() { d.update(func() {}) })
		default:
			d.timer.Reset(left)
		}
	}
	d.mu.Unlock()
	if expire != nil {
		expire()
	}
}

// missed reports whether the deadline has ended the calls.
func (d *deadline) missed() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.over
}
