// This file owns the way of an answer from the program to the stream. Only the loop may call
// the stream, so what other goroutines write waits for it in an outbox.

package http1

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"github.com/gyre/gyre/codec/internal/wire"
	"github.com/gyre/gyre/core"
)

// maxSlice is how much a goroutine writes before it looks at the backlog again, and how much
// of a file is read, or of a body is transformed, in one task.
const maxSlice = 64 << 10

// A step is one call of the program, which has been checked already. Its parts go in order.
type step struct {
	status  int // unless zero, a head
	length  int64
	trailed bool // the head is of an answer that is expected to have trailers
	header  *Header
	data    []byte
	file    *fileStep
	end     bool
	trailer *Header // nil if there are no trailers

	handOver bool  // the stream then goes to extras.handOver
	cause    error // in place of all that, the answer is given up
}

type fileStep struct {
	core.FileRegion
	complete func(struct{}, error)
}

// A batch is a run of steps, with the memory into which their parts have been copied.
type batch struct {
	steps   []step
	bytes   []byte
	fields  []field
	headers []Header
	next    int
	size    int64
}

var batches = sync.Pool{New: func() any { return new(batch) }}

func (b *batch) add(s step) (size int64) {
	s.header, s.data, s.trailer = b.keepHeader(s.header), keep(&b.bytes, s.data), b.keepHeader(s.trailer)
	b.steps = append(b.steps, s)
	size = int64(len(s.data))
	if s.file != nil {
		size = s.file.Length
	}
	b.size += size
	return size
}

func (b *batch) keepHeader(h *Header) *Header {
	if h == nil {
		return nil
	}
	b.headers = append(b.headers, Header{text: keep(&b.bytes, h.text), fields: keep(&b.fields, h.fields)})
	return &b.headers[len(b.headers)-1]
}

// keep appends p to memory, and returns the copy.
func keep[T any](memory *[]T, p []T) []T {
	*memory = append(*memory, p...)
	return (*memory)[len(*memory)-len(p):]
}

func (b *batch) recycle() {
	if cap(b.bytes) <= 4*maxSlice {
		clear(b.steps)
		clear(b.headers)
		*b = batch{steps: b.steps[:0], bytes: b.bytes[:0], fields: b.fields[:0], headers: b.headers[:0]}
		batches.Put(b)
	}
}

type outbox struct {
	// The exchange's mu guards these.
	waiting  *batch
	pumping  bool  // a task will perform the steps, so a new one must not overtake them
	queued   int64 // the bytes of the steps that have not been performed
	backedUp bool  // the stream is not writable; only the loop changes this
	room     *core.Future[struct{}]
	makeRoom func(struct{}, error)

	// These belong to the loop.
	sending *batch
	parked  bool // the pump waits for the stream to drain
}

// submit sends a step on its way, or gives the answer up if err is not nil. It releases the
// lock that its caller took. A caller on the loop learns at once if the stream is lost.
func (x *exchange) submit(s *step, err error) error {
	if err != nil {
		x.failAnswer(err)
		*s = step{cause: err}
	}
	e, loop := x.extras.Load(), x.c.Loop()
	if s.file == nil && (e == nil || !e.pumping && e.choosers == nil) && loop.InEventLoop() {
		x.mu.Unlock()
		x.perform(s)
		if x.life == failed {
			return cmp.Or(err, x.more().failure)
		}
		return err
	}
	e = x.more()
	if e.waiting == nil {
		e.waiting = batches.Get().(*batch)
	}
	e.queued += e.waiting.add(*s)
	idle := !e.pumping
	e.pumping = true
	x.mu.Unlock()
	if idle {
		core.Post(loop, x.pump)
	} else if err != nil {
		core.Post(loop, x.unpark)
	}
	return err
}

// pump performs the steps that have waited.
func (x *exchange) pump() {
	e := x.more()
	if e.sending == nil {
		x.mu.Lock()
		e.sending, e.waiting = e.waiting, nil
		x.mu.Unlock()
	}
	b := e.sending
	for ; b.next < len(b.steps); b.next++ {
		if x.perform(&b.steps[b.next]) {
			continue
		}
		if e.parked {
			x.noteRoom()
		} else {
			core.Post(x.c.Loop(), x.pump)
		}
		return
	}
	x.mu.Lock()
	lull := e.waiting == nil
	x.mu.Unlock()
	if lull && e.transformer != nil && x.life == answering {
		x.sendTransformed(&step{}, flushWriter)
	}
	x.mu.Lock()
	e.sending, e.queued, e.pumping = nil, e.queued-b.size, e.waiting != nil
	again := e.pumping
	e.wakeIfRoom()
	x.mu.Unlock()
	b.recycle()
	if again {
		core.Post(x.c.Loop(), x.pump)
	} else if e.backedUp {
		x.noteRoom() // the stream may have been waiting for these steps to end its output
	}
}

// busy reports whether a task is about to perform more steps.
func (x *exchange) busy() bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.more().pumping && !x.more().parked
}

func (x *exchange) unpark() {
	if e := x.extras.Load(); e != nil && e.parked {
		e.parked = false
		core.Post(x.c.Loop(), x.pump)
	}
}

// perform does a step, or the next slice of it, and reports whether it is done.
func (x *exchange) perform(s *step) (done bool) {
	e := x.extras.Load()
	switch {
	case s.cause != nil:
		x.fire(programFault, s.cause)
	case x.life >= finished:
		if s.file != nil {
			s.file.complete(struct{}{}, e.failure)
		}
	case s.handOver:
		x.switchProtocols(s)
	case s.status != 0 && s.status < 200:
		x.continueOwed = x.continueOwed && s.status != 100
		x.stream.SendHead(wire.Response{Status: s.status, Fields: fieldsOf(s.header), Length: unknownLength}, nil, false)
		x.noteRoom()
	case e == nil || s.file == nil && e.choosers == nil:
		x.send(s)
	default:
		return x.performSlice(s)
	}
	return true
}

func (x *exchange) switchProtocols(s *step) {
	if s.status != 0 {
		x.sendContinue()
		x.status = int16(s.status)
		x.stream.SendHead(wire.Response{Status: s.status, Fields: fieldsOf(s.header), Length: unknownLength}, nil, false)
	}
	if x.more().handOver.raw {
		x.fire(hijacked, nil)
	} else {
		x.fire(upgraded, nil)
	}
}

// send gives the stream a step that has no file.
func (x *exchange) send(s *step) {
	whole := s.status != 0 && s.end && s.trailer == nil
	if s.status != 0 {
		head := wire.Response{Status: s.status, Fields: fieldsOf(s.header), Length: s.length, Trailed: s.trailed}
		if !s.header.hasKind(fieldDate) {
			head.Date = x.date()
		}
		if x.receiving {
			x.forecast(&head, s.end)
		}
		x.fire(headWent, nil)
		if x.life == answering {
			x.stream.SendHead(head, s.data, whole)
		}
	} else if len(s.data) > 0 {
		x.stream.SendData(s.data)
	}
	if x.life != answering {
		return
	}
	x.status, x.sent = cmp.Or(x.status, int16(s.status)), x.sent+int64(len(s.data))
	if !s.end {
		x.noteRoom()
		return
	}
	if !whole {
		x.stream.SendEnd(fieldsOf(s.trailer))
	}
	x.fire(answerWent, nil)
}

// date spares a pipeline of HTTP/1.1 a reading of the clock for each request.
func (x *exchange) date() []byte {
	if conn, ok := x.stream.(*serverConn); ok {
		return conn.date()
	}
	return dateValue(x.c.Loop().Now())
}

// performSlice is perform for a step that has a file, or whose body may be transformed.
func (x *exchange) performSlice(s *step) (done bool) {
	e := x.more()
	if s.status != 0 && e.choosers != nil {
		x.chooseTransforms(s)
	}
	if s.status != 0 && s.file != nil && x.life < finished {
		x.send(&step{status: s.status, length: s.length, trailed: s.trailed, header: s.header})
		s.status = 0
	}
	switch {
	case x.life >= finished:
		return x.perform(s)
	case s.file != nil:
		return x.sendFile(s.file)
	case e.transformer == nil:
		x.send(s)
		return true
	}
	slice := *s
	size := min(len(s.data), maxSlice)
	s.status, s.data = 0, s.data[size:]
	slice.data, slice.end = slice.data[:size], s.end && len(s.data) == 0
	if slice.end {
		x.sendTransformed(&slice, closeWriter)
	} else {
		x.sendTransformed(&slice, nil)
	}
	return len(s.data) == 0
}

// sendFile gives a file to the stream, or else copies its next slice if there is room.
func (x *exchange) sendFile(f *fileStep) (done bool) {
	e := x.more()
	if e.transformer == nil && f.Length > 0 {
		if sent := x.stream.SendFile(f.FileRegion); sent != nil {
			x.sent += f.Length
			sent.OnComplete(f.complete)
			return true
		}
	}
	x.mu.Lock()
	err := e.err
	x.mu.Unlock()
	if err == nil && e.backedUp && f.Length > 0 {
		e.parked = true
		return false
	}
	memory := batches.Get().(*batch)
	defer memory.recycle()
	memory.bytes = slices.Grow(memory.bytes, maxSlice)
	slice := step{data: memory.bytes[:min(f.Length, maxSlice)]}
	if err == nil {
		_, err = f.File.ReadAt(slice.data, f.Offset)
	}
	switch {
	case err != nil:
		x.fire(programFault, fmt.Errorf("http1: the file %s was not sent whole: %w", f.File.Name(), err))
	case e.transformer != nil:
		x.sendTransformed(&slice, nil)
	default:
		x.send(&slice)
	}
	size := min(f.Length, maxSlice)
	f.Offset, f.Length = f.Offset+size, f.Length-size
	if f.Length > 0 && x.life < finished {
		return false
	}
	f.complete(struct{}{}, e.failure)
	return true
}

// Drained lets the pump, and those who wait to write, go on.
func (x *exchange) Drained() {
	x.noteRoom()
	x.unpark()
}

// noteRoom lets other goroutines know whether the stream is writable.
func (x *exchange) noteRoom() {
	if x.life > answering {
		return
	}
	backedUp := !x.stream.Writable()
	if e := x.extras.Load(); backedUp != (e != nil && e.backedUp) {
		x.mu.Lock()
		x.more().backedUp = backedUp
		x.more().wakeIfRoom()
		x.mu.Unlock()
	}
}

// The callers of the methods below must hold mu.

func (o *outbox) hasRoom() bool { return !o.backedUp && o.queued <= maxSlice }

func (o *outbox) wakeIfRoom() {
	if o.hasRoom() {
		o.wake(nil)
	}
}

func (o *outbox) wake(err error) {
	if o.room != nil {
		o.makeRoom(struct{}{}, err)
		o.room, o.makeRoom = nil, nil
	}
}
