package core

// This file owns splicing: when a joined channel reads into a pipe, and how the
// bytes get from there to the other channel's socket.
//
// Bytes never wait in a pipe for a slow peer. The pipe travels to the other channel as a
// message, and as much as the socket takes at once is spliced to it. The rest is read out
// and queued like any other bytes, so backlogs, futures and timeouts know nothing of pipes.

import (
	"fmt"
	"io"
	"sync/atomic"

	"github.com/gyre/gyre/internal/bytepool"
)

const (
	// spliceFrom is the size of read from which a pipe costs less than copying in and out.
	spliceFrom = 32 << 10
	// maxSplice is the most that is read into a pipe, and is one turn's share of reading.
	maxSplice = 256 << 10
	// smallReadsToStop is how many small reads in a row end splicing. One is not enough,
	// since a large message often ends in a small read.
	smallReadsToStop = 4
	// spliceRest is how many large reads are copied after splicing has proved impossible,
	// before it is tried again.
	spliceRest = 64
)

// splicing decides whether a joint copies its input or splices it.
type splicing struct {
	credit int          // small reads left before splicing stops, or zero while the joint copies
	rest   atomic.Int32 // large reads left before splicing is tried again; the other channel's loop sets it too
	load   pipeLoad     // the pipe of the current read
}

// noteRead starts splicing after a large read, and stops it after several small ones.
func (s *splicing) noteRead(j *joint, size int) {
	switch {
	case size < spliceFrom:
		if s.credit > 0 {
			s.setCredit(j, s.credit-1)
		}
	case s.rest.Load() > 0:
		s.rest.Add(-1)
	case s.credit > 0 || j.ch.loop.group == j.other.ch.loop.group && j.alone():
		s.setCredit(j, smallReadsToStop)
	}
}

func (s *splicing) setCredit(j *joint, credit int) {
	if splicer, ok := j.ch.endpoint.(Splicer); ok && (credit > 0) != (s.credit > 0) {
		splicer.SetSplicing(credit > 0)
	}
	s.credit = credit
}

// alone reports whether the joint is active, and no other handler of its channel takes input.
func (j *joint) alone() bool {
	for c := j.context.prev; c != nil; c = c.prev {
		if c.events&onRead != 0 || c.in.has(inStandIn) {
			return false
		}
	}
	return j.context.state == contextActive
}

// takesPipe reports whether input would go straight to the joint now.
func (j *joint) takesPipe() bool {
	return j.ch.in.reasons(j.ch) == 0 && j.ch.life.deliversFreely() && j.alone()
}

// EmptyPipe implements [PipeLink].
func (k *link) EmptyPipe() (io.ReadCloser, int) {
	j := k.pipeline.joint()
	if j == nil {
		return nil, 0
	}
	s := &j.splice
	if s.rest.Load() == 0 && j.takesPipe() {
		if pipe := k.loop.group.pipes.Get(k.endpoint.(Splicer).NewPipe); pipe != nil {
			s.load = pipeLoad{from: j, pipe: pipe}
			return pipe, maxSplice
		}
		s.rest.Store(spliceRest)
	}
	s.setCredit(j, 0)
	return nil, 0
}

// ReceivedInPipe implements [PipeLink].
func (k *link) ReceivedInPipe(n int) {
	ch, j := k.channel(), k.pipeline.joint()
	load := &j.splice.load
	load.length = n
	defer load.release()
	if n == 0 {
		j.splice.noteRead(j, 0)
		return
	}
	// Another goroutine may have added a handler before these bytes were sent.
	ch.mail.catchUp(ch)
	if !j.takesPipe() {
		load.readOut(ch, k.Received)
		return
	}
	k.beginRead(n)
	ch.in.openBatch(ch)
	j.splice.noteRead(j, n)
	j.forward(load)
}

// A pipeLoad is a message whose bytes are in a pipe. No handler sees one.
type pipeLoad struct {
	from   *joint
	pipe   io.ReadCloser // nil once it has been handed on
	length int
}

// Size implements [Sizer].
func (l *pipeLoad) Size() int { return l.length }

// Keep implements [Keeper]. It moves the pipe to the message that waits.
func (l *pipeLoad) Keep() any {
	kept := *l
	l.pipe = nil
	return &kept
}

// release gives the pipe back, unless Keep has moved it on.
func (l *pipeLoad) release() {
	if l.pipe != nil {
		l.from.ch.loop.group.pipes.Put(l.pipe, l.length == 0)
		l.pipe = nil
	}
}

// readOut empties the pipe, and lends the bytes to use. A failure would leave a hole in the
// stream, so it aborts ch.
func (l *pipeLoad) readOut(ch *Channel, use func(p []byte)) {
	buffer := bytepool.Get(l.length)
	defer buffer.Release()
	p := buffer.Data[:l.length]
	if _, err := io.ReadFull(l.pipe, p); err != nil {
		ch.life.fire(ch, broke, fmt.Errorf("gyre: reading spliced bytes back: %w", err))
		return
	}
	l.length = 0
	use(p)
}

// encode gives the bytes to a handler's OnWrite. Splicing gains nothing when an encoder
// needs the bytes, so the channel that read them goes back to copying for a while.
func (l *pipeLoad) encode(c *Context) {
	l.from.splice.rest.Store(spliceRest)
	l.readOut(c.ch, func(p []byte) { c.ch.out.encode(c, nil, [][]byte{p}) })
}

// queuePipe splices what the socket takes at once, and queues the rest.
func (s *sender) queuePipe(ch *Channel, load *pipeLoad) {
	s.offerNow(ch)
	if splicer, ok := ch.endpoint.(Splicer); ok && s.queue.Empty() && ch.life.headOpen() {
		n, err := splicer.TrySendPipe(load.pipe, load.length)
		load.length -= n
		s.sentDirectly(ch, n, err)
	}
	if load.length > 0 && ch.life.headOpen() {
		load.readOut(ch, func(p []byte) { s.queueBytes(ch, [][]byte{p}) })
	}
}
