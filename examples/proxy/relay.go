package main

import (
	"time"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
)

// lull is how long a connection must be quiet for shutdown to close it.
const lull = 2 * time.Second

// relay passes what happens on its channel to the other of the pair.
type relay struct {
	to      *core.Channel
	flowing *int   // how many of the two directions have not ended; one loop, so no lock
	resume  func() // of the other's reading
}

// join connects two channels of one loop.
func join(a, b *core.Channel) error {
	flowing := 2
	if err := a.Pipeline().Add(&relay{to: b, flowing: &flowing}); err != nil {
		return err
	}
	return b.Pipeline().Add(&relay{to: a, flowing: &flowing})
}

func (r *relay) OnRead(_ *core.Context, msg any) {
	_ = r.to.Write(msg) // it fails only if the other is closing, and then so will this one
}

// OnWritability is the backpressure: the other reads only while this one has room.
func (r *relay) OnWritability(_ *core.Context, writable bool) {
	if writable {
		r.resume()
	} else {
		r.resume = r.to.Pause()
	}
}

// OnEOF does not pass the EOF on, which keeps the channel open for the answer.
func (r *relay) OnEOF(c *core.Context) {
	r.to.CloseWrite()
	if *r.flowing--; *r.flowing == 0 {
		c.Close()
	}
}

// OnInactive resets the other after a failure, so that a stream that was cut
// short does not pass for a whole one.
func (r *relay) OnInactive(c *core.Context) {
	if cause := c.Channel().Err(); cause != nil {
		r.to.Flush()
		r.to.Abort(cause)
	} else {
		r.to.Close()
	}
}

// OnShutdown lets a transfer that is under way go on.
func (r *relay) OnShutdown(c *core.Context) {
	if c.AddBefore(handler.Idle(handler.AllIdle, lull)) == nil {
		c.Channel().Hold() // until it closes
	}
}

func (r *relay) OnEvent(c *core.Context, event any) {
	// Bytes that wait for a slow reader are still under way.
	if _, idle := event.(handler.IdleEvent); idle && c.Channel().Backlog() == 0 && r.to.Backlog() == 0 {
		c.Close()
	}
}
