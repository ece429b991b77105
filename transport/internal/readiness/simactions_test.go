//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package readiness_test

// This file owns what the simulation's script can do to a channel. Each choice is
// drawn when an action is made, so that a seed fixes them wherever they then run.

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/gyre/gyre/core"
)

var errSimulated = errors.New("simulated")

// A place is where an action runs, which decides what it may use.
type place int

const (
	offLoop place = iota
	// inOutbound is on the loop, while a message may be half way through an encoder.
	inOutbound
	onLoop
)

// act has something done to the channel: here, by another goroutine, in a task or
// inside a handler's call.
func (s *simulation) act(c *conn, ch *core.Channel, draw func(c *conn, ch *core.Channel, at place) func()) {
	switch roll := s.random.IntN(10); {
	case roll < 2:
		draw(c, ch, offLoop)()
	case roll < 4:
		s.background.Go(draw(c, ch, offLoop))
	case roll < 7:
		s.onLoop(ch, draw(c, ch, onLoop))
	default:
		when, at := moment(s.random.IntN(int(moments))), onLoop
		if when >= inWrite {
			at = inOutbound
		}
		action := draw(c, ch, at)
		s.onLoop(ch, func() { c.traps[when] = append(c.traps[when], action) })
	}
}

func told(err error) (*core.Future[struct{}], verdict) {
	if err != nil {
		return nil, refused
	}
	return nil, accepted
}

// presumed is the verdict on a write that has no result.
func (c *conn) presumed(future *core.Future[struct{}]) (*core.Future[struct{}], verdict) {
	if c.ending.Load() || c.channel.Load().Err() != nil {
		return future, untold
	}
	return future, accepted
}

func (s *simulation) write(c *conn, ch *core.Channel, at place) func() {
	type result = *core.Future[struct{}]
	type way struct {
		name string
		put  put
	}
	switch s.random.IntN(30) {
	case 0:
		return func() { c.writeFile(s.archive, func(r core.FileRegion) (result, verdict) { return told(ch.Write(r)) }) }
	case 1:
		return func() {
			c.writeFile(s.archive, func(r core.FileRegion) (result, verdict) { return c.presumed(ch.Send(r)) })
		}
	case 2:
		bad := []any{parcel{}, 3.14}[s.random.IntN(2)]
		return func() {
			ch.Send(bad).OnComplete(func(_ struct{}, err error) { c.check(err != nil, "a message that cannot be encoded succeeded") })
		}
	}
	ways := []way{
		{"Write", func(p []byte) (result, verdict) { return told(ch.Write(p)) }},
		{"Send", func(p []byte) (result, verdict) { return c.presumed(ch.Send(p)) }},
		{"typed Write", func(p []byte) (result, verdict) { return told(ch.Write(parcel{bytes.Clone(p)})) }},
		{"typed Send", func(p []byte) (result, verdict) { return c.presumed(ch.Send(parcel{bytes.Clone(p)})) }},
		{"shared Send", func(p []byte) (result, verdict) { return c.presumed(ch.Send(core.NewShared(p))) }},
		{"Broadcast", func(p []byte) (result, verdict) {
			c.check(s.everyone.Broadcast(p, func(member *core.Channel) bool { return member == ch }) == nil || c.ending.Load(), "a broadcast failed")
			return c.presumed(nil)
		}},
	}
	if at == onLoop {
		ways = append(ways,
			way{"Context.Send", func(p []byte) (result, verdict) { return c.presumed(c.context.Send(p)) }},
			way{"Context.Write", func(p []byte) (result, verdict) {
				c.context.Write(core.NewBuffer(p))
				return c.presumed(nil)
			}},
			way{"WriteBytes", func(p []byte) (result, verdict) {
				c.context.WriteBytes(p[:3], p[3:])
				return c.presumed(nil)
			}})
	}
	chosen, size := ways[s.random.IntN(len(ways))], s.size()
	return func() { c.write(chosen.name, size, chosen.put) }
}

// writeWhenThereIsRoom may wait until the script ends.
func (s *simulation) writeWhenThereIsRoom(c *conn, ch *core.Channel) {
	size, patience := s.size(), time.Duration(s.random.IntN(300))*time.Millisecond
	s.background.Go(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		c.write("WriteContext", size, func(p []byte) (*core.Future[struct{}], verdict) { return told(ch.WriteContext(ctx, p)) })
	})
}

func (s *simulation) flush(c *conn, ch *core.Channel, _ place) func() {
	return func() {
		c.record("Flush")
		ch.Flush()
	}
}

// later keeps a function for the script to call, at the latest when it ends.
func (s *simulation) later(undo func()) {
	undo = sync.OnceFunc(undo)
	s.undoMu.Lock()
	over := s.undone
	s.undo = append(s.undo, undo)
	s.undoMu.Unlock()
	if over {
		undo()
	}
}

// laterOnLoop is later for a task, which a loop that has ended may refuse.
func (s *simulation) laterOnLoop(ch *core.Channel, undo func()) {
	s.later(func() { _ = ch.Loop().Execute(undo) })
}

func (s *simulation) pause(c *conn, ch *core.Channel, at place) func() {
	if at == offLoop {
		return func() { s.later(ch.Pause()) }
	}
	return func() {
		resume := ch.Pause()
		c.pauses++
		s.laterOnLoop(ch, func() {
			c.pauses--
			resume()
		})
	}
}

// hold owes an answer, which neither FIN nor a shutdown may cut off.
func (s *simulation) hold(c *conn, ch *core.Channel, _ place) func() {
	return func() {
		release := ch.Hold()
		inTime := !c.ending.Load()
		s.later(func() {
			c.write("held Write", 10, func(p []byte) (*core.Future[struct{}], verdict) {
				err := ch.Write(p)
				c.check(err == nil || !inTime || c.closed.Load() || s.tight, "a held channel refused a write")
				return told(err)
			})
			release()
		})
	}
}

func (s *simulation) configure(c *conn, ch *core.Channel, _ place) func() {
	high := s.size()
	options := []core.ChannelOption{core.WithWatermarks(high/4, high), core.WithReadLimit(s.size())}
	return func() { c.check(ch.Configure(options...) == nil || !ch.Active(), "Configure failed") }
}

// newExtra draws a handler. Only one that stands above TLS may be a decoder.
func (s *simulation) newExtra(c *conn, decodes bool) core.Handler {
	switch roll := s.random.IntN(12); {
	case roll < 4:
		return &splitter{outbound: outbound{conn: c}}
	case roll < 7:
		return &batcher{outbound: outbound{conn: c}}
	case roll < 8:
		c.deferred.Store(true)
		return &deferrer{c, time.Duration(s.random.IntN(50)) * time.Millisecond}
	case roll < 11 && decodes:
		return newTrickler(300 + s.size())
	}
	return &bystander{}
}

func (s *simulation) changePipeline(c *conn, ch *core.Channel, at place) func() {
	pipeline := ch.Pipeline()
	if at == offLoop {
		first := s.newExtra(c, false)
		return func() {
			c.record("AddFirst %T from afar", first)
			_, _ = pipeline.AddFirst(first), pipeline.Add(&bystander{}) // both fail once it has closed
		}
	}
	low, high, which := s.newExtra(c, s.secure == nil), s.newExtra(c, true), s.random.IntN(1000)
	// beside changes the pipeline at one of the extras that are still in it.
	beside := func(name string, change func(at *core.Context, newcomer core.Handler) error) func() {
		return func() {
			c.extras = slices.DeleteFunc(c.extras, func(e extra) bool { return pipeline.Context(e.handler) == nil })
			if len(c.extras) == 0 {
				return
			}
			old, newcomer := c.extras[which%len(c.extras)], extra{handler: high}
			if old.low {
				newcomer = extra{low, true}
			}
			c.record("%s at %T %[2]p, with %T %[3]p", name, old.handler, newcomer.handler)
			_ = change(pipeline.Context(old.handler), newcomer.handler) // it fails once the channel has closed
			c.extras = append(c.extras, newcomer)
		}
	}
	switch s.random.IntN(9) {
	case 0:
		return func() {
			c.record("AddFirst %T %[1]p", low)
			_, c.extras = pipeline.AddFirst(low), append(c.extras, extra{low, true})
		}
	case 1, 2:
		return func() {
			c.record("add last %T %[1]p", high)
			_, c.extras = c.context.AddBefore(high), append(c.extras, extra{handler: high})
		}
	case 3, 4:
		return beside("Remove", func(at *core.Context, _ core.Handler) error {
			at.Remove()
			return nil
		})
	case 5:
		return beside("Replace", func(at *core.Context, h core.Handler) error { return at.Replace(h) })
	case 6:
		return beside("AddBefore", func(at *core.Context, h core.Handler) error { return at.AddBefore(h) })
	case 7:
		return beside("AddAfter", func(at *core.Context, h core.Handler) error { return at.AddAfter(h) })
	}
	return beside("PauseWrites", func(at *core.Context, _ core.Handler) error {
		c.gated.Store(true)
		resume := at.PauseWrites()
		s.laterOnLoop(ch, func() {
			c.record("resume writes")
			resume()
		})
		return nil
	})
}

func (s *simulation) close(c *conn, ch *core.Channel, at place) func() {
	type way struct {
		name              string
		act               func()
		harms, stopsInput bool
	}
	ways := []way{
		{name: "Close", act: func() { ch.Close() }, stopsInput: true},
		{name: "Close", act: func() { ch.Close() }, stopsInput: true},
		{name: "CloseWrite", act: ch.CloseWrite},
		{name: "Abort", act: func() { ch.Abort(errSimulated) }, harms: true, stopsInput: true},
		{name: "panic", act: func() { _, _ = ch.Schedule(0, func() { panic(errSimulated) }) }, harms: true},
		{name: "bad Write", act: func() { _ = ch.Write(3.14) }, harms: true},
	}
	if at == onLoop {
		ways = append(ways,
			way{name: "Context.Close", act: func() { c.context.Close() }, stopsInput: true},
			way{name: "Context.CloseWrite", act: func() { c.context.CloseWrite() }},
			way{name: "Fail", act: func() { c.context.Fail(errSimulated) }, harms: true, stopsInput: true})
	}
	chosen := ways[s.random.IntN(len(ways))]
	return func() {
		c.record("%s, place %d", chosen.name, at)
		c.mayClose(chosen.harms)
		chosen.act()
		if note := func() { c.closeAsked = c.closeAsked || chosen.stopsInput }; at != offLoop {
			note()
		} else {
			_ = ch.Loop().Execute(note) // a loop that has ended delivers no input
		}
	}
}

func (c *conn) mayClose(harms bool) {
	c.ending.Store(true)
	c.closed.Store(true)
	if harms {
		c.harmedAt.CompareAndSwap(0, c.clock.Add(1))
	}
}

func (c *conn) harmed() bool { return c.harmedAt.Load() != 0 }

func (s *simulation) actAsPeer(c *conn) {
	switch roll, size := s.random.IntN(100), s.size(); {
	case roll < 50:
		c.take(size)
	case roll >= 98:
		c.mayClose(true)
		c.record("the peer resets")
		c.reset()
	case !c.ready():
		c.take(size)
	case roll < 93:
		c.send(size)
	default:
		c.ending.Store(true)
		c.record("the peer sends FIN")
		c.finish()
	}
}
