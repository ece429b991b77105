// This file owns HTTP/1.1's side of the seam: what a connection does for its current exchange.

package http1

import (
	"sync"
	"time"

	"github.com/gyre/gyre/codec/internal/wire"
	"github.com/gyre/gyre/core"
)

// largestJoined is the largest piece of body that is copied next to its framing, so that
// both go out in one write.
const largestJoined = 2 << 10

// A scratch is what a connection borrows while it consumes input, or writes.
type scratch struct {
	memory [2 * largestJoined]byte
	fields [32]field
	date   []byte // serves all the requests of one read
	input  []byte
	behind int // while a handler runs, how much of the input follows its request's head
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// usable reports whether the channel takes output, and ends the exchange if it does not. A
// write that met EPIPE leaves the channel open for the rest of its input.
func (s *serverConn) usable() bool {
	switch ch := s.c.Channel(); {
	case s.stage == connClosed:
	case s.c.Closing():
		s.lose(closedError(ch))
	case ch.WriteErr() != nil && (s.current == nil || !s.current.busy()): // waiting steps precede a Close
		s.lose(ch.WriteErr())
		s.c.Fail(ch.WriteErr())
	}
	return s.stage != connClosed
}

// write sends a head unless that is nil, a piece of body, and the end with its trailers
// unless those are nil.
func (s *serverConn) write(head *wire.Response, p []byte, trailer *Header) {
	if !s.usable() {
		return
	}
	borrowed := s.scratch
	if borrowed == nil {
		borrowed = scratches.Get().(*scratch)
		defer scratches.Put(borrowed)
	}
	// The exchange has made the checks that could fail here.
	before := borrowed.memory[:0]
	if head != nil {
		line := responseLine{status: head.Status, length: head.Length, date: head.Date}
		if head.Trailed && !s.asked[0].http10 && !s.asked[0].headOnly {
			line.length = unknownLength // only chunks can be followed by trailers
		}
		before, _ = s.appendHead(before, line, asHeader(head.Fields), head.Last || head.Unwanted && !s.worthDiscarding())
	}
	before, after, _, _ := s.framer.frame(before, int64(len(p)))
	if len(p) <= largestJoined {
		before, p, after = append(append(before, p...), after...), nil, nil
	}
	switch {
	case trailer == nil:
	case p == nil:
		before, _ = s.framer.end(before, trailer)
	default:
		after, _ = s.framer.end(after[:len(after):len(after)], trailer)
	}
	if p != nil {
		s.c.WriteBytes(before, p, after)
	} else if len(before) > 0 {
		s.c.WriteBytes(before)
	}
	if trailer != nil {
		s.answered()
	}
	s.noteOutput()
}

// noteOutput gives a handler whose client has sent FIN a new period for its answer.
func (s *serverConn) noteOutput() {
	if s.awaiting == expectAnswer {
		s.awaiting = expectNothing
		s.await()
	}
}

// worthDiscarding reports whether the rest of the request's body is known to be short. For
// chunks that means that their end is at hand.
func (s *serverConn) worthDiscarding() bool {
	if s.parser.body == inSizedBody {
		return s.parser.remaining <= maxDiscard
	}
	ahead, rest := s.parser, s.in.held.Bytes()
	if s.scratch != nil {
		rest = s.scratch.input[len(s.scratch.input)-s.scratch.behind:]
	}
	for n := 1; n > 0 && ahead.inBody(); rest = rest[n:] {
		n, _, _ = ahead.readBody(rest, new(Header), s.limits)
	}
	return !ahead.inBody()
}

func (s *serverConn) date() []byte {
	if s.scratch == nil {
		return dateValue(s.c.Loop().Now())
	}
	if s.scratch.date == nil {
		s.scratch.date = dateValue(s.c.Loop().Now())
	}
	return s.scratch.date
}

func (s *serverConn) SendHead(head wire.Response, body []byte, end bool) {
	if head.Status == 101 && len(s.asked) > 0 {
		s.asked[0].upgrade = true // the exchange does not insist on "Connection: upgrade"
	}
	if end {
		s.write(&head, body, &noFields)
	} else {
		s.write(&head, body, nil)
	}
}

func (s *serverConn) SendData(p []byte)           { s.write(nil, p, nil) }
func (s *serverConn) SendEnd(trailer wire.Fields) { s.write(nil, nil, asHeader(trailer)) }

func (s *serverConn) SendFile(region core.FileRegion) (sent *core.Future[struct{}]) {
	ch := s.c.Channel()
	if !s.usable() {
		return completed(s.c.Loop(), struct{}{}, closedError(ch))
	}
	_ = s.framer.writeFile(s.c, region, func(msg any) { sent = s.c.Send(msg) }) // the exchange has checked the length
	// A queued file does not make the channel unwritable, which is the usual trigger.
	s.watchOutput()
	s.noteOutput()
	// If the region fails, the client would take later bytes for the file's content.
	sent.OnComplete(func(_ struct{}, err error) {
		if err != nil {
			ch.Abort(err)
		}
	})
	return sent
}

func (s *serverConn) Writable() bool {
	writable := s.c.Channel().Writable()
	return s.usable() && writable
}

// A stallLimit says whose stall timeout a channel has.
type stallLimit uint8

const (
	channelsStallLimit stallLimit = iota
	serversStallLimit
	requestsStallLimit // until the next request
)

// watchOutput gives the channel the stall timeout, the first time that its output
// backs up. Most connections never need it.
func (s *serverConn) watchOutput() {
	if s.stalls == channelsStallLimit {
		s.limitStalls(serversStallLimit, s.limits.StallTimeout)
	}
}

func (s *serverConn) limitStalls(whose stallLimit, timeout time.Duration) {
	s.stalls = whose
	restoreStalls(s.c.Channel())
	limitStalls(s.c.Channel(), timeout)
}

func (s *serverConn) SetStallTimeout(timeout time.Duration) {
	s.limitStalls(requestsStallLimit, timeout)
}

func (s *serverConn) Taken(int) {
	s.wanted = true
	s.wake()
}

func (s *serverConn) HoldsBack() bool { return !s.takesBody() || s.c.Channel().Paused() }
func (s *serverConn) Discards() bool  { return s.stage == connOpen && !s.draining }

func (s *serverConn) Close(cause error) {
	s.current = nil
	switch {
	case s.stage == connClosed:
	case cause != nil:
		s.fail(cause)
	case s.stage == connSpent || s.parser.inBody():
		s.close()
	default:
		s.wake()
	}
}

func (s *serverConn) HandOver(initialize core.Initializer, unread []byte, done func(*core.Channel, error)) {
	ch := s.c.Channel()
	s.current = nil
	if !s.usable() {
		done(nil, closedError(ch))
		return
	}
	restoreStalls(ch)
	if err := initialize(ch); err != nil {
		s.fail(err)
		done(nil, err)
		return
	}
	if len(unread) > 0 {
		behind := append(unread, s.in.held.Bytes()...)
		s.in.held.Reset(ch)
		s.in.held.Append(ch, behind)
	}
	s.c.Remove()
	done(ch, nil)
}
