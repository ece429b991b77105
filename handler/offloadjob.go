package handler

// This file owns a message's trip from its channel's loop to an executor and back.

import (
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/corehook"
)

// An offloadJob carries each message of one channel in turn. Its fields belong to the
// executor from when it is submitted until it is back, and otherwise to the loop.
type offloadJob[T any] struct {
	place job
	ch    *core.Channel
	work  func(*core.Channel, T) error
	back  func()

	msg        T
	wasClosing bool // the output had ended already when the loop submitted the job
	started    bool
	err        error
}

// newOffloadJob returns a job that calls done on the loop each time it is back.
func newOffloadJob[T any](ch *core.Channel, work func(*core.Channel, T) error, done func(started bool, err error)) *offloadJob[T] {
	j := &offloadJob[T]{ch: ch, work: work}
	j.place.task = j
	j.back = func() { done(j.started, j.err) }
	return j
}

func (j *offloadJob[T]) submit(p *pool, msg T) {
	j.msg, j.wasClosing, j.started = msg, j.closing(), false
	p.submit(&j.place)
}

func (j *offloadJob[T]) withdraw(p *pool) {
	if p.withdraw(&j.place) {
		j.forgetMessage()
	}
}

func (j *offloadJob[T]) forgetMessage() {
	var none T
	j.msg = none
}

func (j *offloadJob[T]) closing() bool { return j.ch.WriteErr() != nil }

// run sends the job back unstarted if the output has ended while it waited. Only the loop
// can tell whether that is a close which stands, a deferred one or a half-close.
func (j *offloadJob[T]) run() error {
	if j.closing() && !j.wasClosing {
		return nil
	}
	j.started = true
	workers := corehook.Of(j.ch).Workers()
	workers.Join()
	defer workers.Leave()
	return j.work(j.ch, j.msg)
}

func (j *offloadJob[T]) finish(err error) {
	j.forgetMessage()
	j.err = err
	core.Post(j.ch.Loop(), j.back)
}
