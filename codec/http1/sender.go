// This file owns the sending of one message from any goroutine: a server's answer,
// or a client's request.

package http1

import (
	"context"
	"errors"
	"sync"

	"github.com/gyre/gyre/core"
)

const (
	// maxPiece is how much a goroutine writes before it looks at the backlog again.
	maxPiece = 64 << 10
	// maxJoined is the largest piece of body that is copied next to its framing, so that
	// both go out in one write.
	maxJoined = 2 << 10
)

type sendStage uint8

const (
	headUnsent sendStage = iota
	headSent
	messageSent
	messageFailed
)

// A sender sends one message. It needs no queue, since a connection sends only one message
// at a time. The caller of its methods must hold mu, unless they say otherwise.
type sender struct {
	mu      sync.Mutex
	c       *core.Context
	loop    core.EventLoop
	onLoop  bool // the goroutine that holds mu is the channel's loop
	stage   sendStage
	err     error // why the message failed
	framer  framer
	scratch []byte // empty, with reusable room for a head or framing

	room     *core.Future[struct{}] // completes when the channel is writable again; nil if nobody waits
	makeRoom func(struct{}, error)
	relayed  *Body // the source of the body, which is closed if the message fails
}

// lockToSend takes mu for a caller that may write.
func (s *sender) lockToSend() {
	s.mu.Lock()
	s.onLoop = s.loop.InEventLoop()
}

// refusal says why no more of the message can be sent, or is nil.
func (s *sender) refusal() error {
	if s.stage == messageSent {
		return ErrAnswered
	}
	return s.err
}

// emit writes a piece of body between its framing. before must have been built in
// scratch, whose memory emit keeps for the next write.
func (s *sender) emit(before, body, after []byte) error {
	if len(body) <= maxJoined {
		before, body, after = append(append(before, body...), after...), nil, nil
	}
	if cap(before) > cap(s.scratch) {
		s.scratch = before[:0]
	}
	switch ch := s.c.Channel(); {
	case len(before)+len(body) == 0:
	case !s.onLoop:
		for _, part := range [...][]byte{before, body, after} {
			if len(part) == 0 {
				continue
			}
			if err := ch.Write(part); err != nil {
				return err
			}
		}
	case s.c.Closing():
		return closedError(ch)
	case ch.WriteErr() != nil: // WriteBytes would drop it silently
		return ch.WriteErr()
	case body == nil:
		s.c.WriteBytes(before)
	default:
		s.c.WriteBytes(before, body, after)
	}
	return nil
}

// put sends p as a piece of body. head is scratch, holding the message's head if that
// has yet to be sent.
func (s *sender) put(head, p []byte) error {
	before, after, send, err := s.framer.frame(head, int64(len(p)))
	if err != nil {
		return err
	}
	if !send {
		p = nil
	}
	return s.emit(before, p, after)
}

// putFile sends a region of a file as a piece of body.
func (s *sender) putFile(region core.FileRegion) (*core.Future[struct{}], error) {
	if err := region.Validate(); err != nil {
		return nil, err
	}
	before, after, send, err := s.framer.frame(s.scratch, region.Length)
	if !send {
		return completed(s.loop, struct{}{}, err), err
	}
	if err := s.emit(before, nil, nil); err != nil {
		return nil, err
	}
	sent := s.c.Channel().Send(region)
	return sent, s.emit(append(s.scratch, after...), nil, nil)
}

func (s *sender) end(trailer *Header) error {
	last, err := s.framer.end(s.scratch, trailer)
	if err == nil && len(last) > 0 {
		err = s.emit(last, nil, nil)
	}
	if err == nil {
		s.stage, s.relayed = messageSent, nil
		s.releaseWaiters(ErrAnswered)
	}
	return err
}

// fail refuses the rest of an unfinished message. If a body was being relayed, fail
// returns it, and the caller must close it after unlocking mu.
func (s *sender) fail(cause error) (relayed *Body) {
	if s.stage < messageSent {
		s.stage, s.err = messageFailed, cause
		s.releaseWaiters(cause)
	}
	relayed, s.relayed = s.relayed, nil
	return relayed
}

// whenWritable returns the future to wait for before writing more, or nil if the channel
// is writable now.
func (s *sender) whenWritable() *core.Future[struct{}] {
	if err := s.refusal(); err != nil {
		return completed(s.loop, struct{}{}, err)
	}
	if s.c.Channel().Writable() {
		return nil
	}
	// An output that has ended, as after EPIPE, stays unwritable and causes no event.
	if err := s.c.Channel().WriteErr(); err != nil {
		return completed(s.loop, struct{}{}, err)
	}
	if s.room == nil {
		s.room, s.makeRoom = core.NewPromise[struct{}](s.loop)
	}
	return s.room
}

func (s *sender) releaseWaiters(err error) {
	if s.room != nil {
		s.makeRoom(struct{}{}, err)
		s.room, s.makeRoom = nil, nil
	}
}

// becameWritable wakes those who wait to write. It locks mu itself.
func (s *sender) becameWritable() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.releaseWaiters(nil)
}

// A sink takes the body of an outbound message. Any goroutine may call it.
type sink interface {
	// offer sends p, and returns the future to wait for before the next piece, or nil.
	offer(p []byte) (room *core.Future[struct{}], err error)
	// complete ends the body.
	complete(trailer *Header) error
	abort(cause error)
}

// writeWaiting writes p a piece at a time, and waits for room after each unless it
// is called on a loop.
func writeWaiting(to sink, p []byte) (n int, err error) {
	for {
		piece := p[n:min(len(p), n+maxPiece)]
		room, err := to.offer(piece)
		if err != nil {
			return n, err
		}
		if n += len(piece); room != nil {
			if _, err := room.Wait(context.Background()); err != nil && !errors.Is(err, core.ErrOnLoop) {
				return n, err
			}
		}
		if n == len(p) {
			return n, nil
		}
	}
}

// relay streams an inbound body out, with its trailers, at the pace of the receiver.
func relay(from *Body, to sink) {
	from.Stream(func(p []byte) {
		if room, err := to.offer(p); err != nil {
			_ = from.Close()
		} else if room != nil {
			resume := from.Pause()
			room.OnComplete(func(struct{}, error) { resume() })
		}
	}, func(err error) {
		if err != nil {
			to.abort(err)
		} else {
			_ = to.complete(from.Trailer()) // a failure has aborted the message
		}
	})
}
