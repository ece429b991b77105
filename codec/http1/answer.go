// This file owns the program's side of an answer: how far it has come, and the checks that each
// step must pass.

package http1

import "fmt"

// An answerStage is how far the program has come with its answer. The stream may be behind.
type answerStage uint8

const (
	answerOpen     answerStage = iota
	answerPromised             // Relay has claimed the answer, and keeps its head back
	answerBegun
	answerEnded
	answerFailed
)

// lock takes the exchange's lock if the answer has come no further than stage.
// Otherwise it returns why nothing can be sent, and holds no lock.
func (x *exchange) lock(stage answerStage) error {
	x.mu.Lock()
	if x.stage <= stage {
		return nil
	}
	defer x.mu.Unlock()
	if x.stage == answerFailed {
		return x.more().err
	}
	return ErrAnswered
}

// failAnswer makes every later call fail, unless the answer has ended. The caller must hold mu.
func (x *exchange) failAnswer(cause error) {
	if x.stage < answerEnded {
		e := x.more()
		x.stage, e.err = answerFailed, cause
		e.endContext(cause)
		e.wake(cause)
	}
}

// abort ends the exchange from any goroutine, behind what has been written.
func (x *exchange) abort(cause error) {
	x.mu.Lock()
	_ = x.submit(&step{}, cause)
}

// commit checks a step, and submits it. It releases the lock that its caller took.
func (x *exchange) commit(s *step) error {
	err := x.admit(s)
	if err != nil {
		defer logFault(x.c.Channel(), err)
	}
	return x.submit(s, err)
}

// admit checks a step against the answer so far, and moves the answer on. It adds the head
// that a piece of body, or an end, needs.
func (x *exchange) admit(s *step) error {
	var err error
	switch {
	case s.handOver:
		err = x.checkSwitch(s)
	case s.header != nil && s.header != &x.header: // an interim head has fields of its own
		if s.status < 100 || s.status >= 200 || s.status == 101 {
			return invalid("the status %d is not an interim one", s.status)
		}
		return s.header.check()
	default:
		err = x.admitHead(s)
		if err == nil {
			err = x.admitBody(s)
		}
	}
	if err == nil && (s.end || s.handOver) {
		x.stage = answerEnded
		if e := x.extras.Load(); e != nil {
			e.endContext(ErrAnswered)
			e.wake(ErrAnswered)
		}
	}
	return err
}

func (x *exchange) admitHead(s *step) error {
	switch {
	case x.stage == answerBegun:
		return nil
	case x.stage == answerPromised:
		s.status, s.length = x.more().relayStatus, x.body.length
	case s.header == nil:
		s.status, s.length = 200, unknownLength
	}
	if s.status < 200 || s.status > 999 || x.request.switchedBy(s.status) {
		return invalid("the status %d does not end a request", s.status)
	}
	s.header, s.length = &x.header, max(s.length, unknownLength)
	x.stage, x.remaining = answerBegun, s.length
	if !statusAllowsBody(s.status) {
		x.remaining, s.length = 0, unknownLength
	}
	if e := x.extras.Load(); e != nil && e.trailer.Len() > 0 && s.trailer == nil {
		s.trailed = true
		if s.end {
			s.trailer = &e.trailer
		}
	}
	s.trailed = s.trailed || s.trailer != nil || !s.end && x.header.Has("Trailer")
	return x.header.check()
}

func (x *exchange) admitBody(s *step) error {
	size := int64(len(s.data))
	if s.file != nil {
		if err := s.file.Validate(); err != nil {
			return fmt.Errorf("%w: %w", ErrInvalidMessage, err)
		}
		size = s.file.Length
	}
	switch {
	case x.request.headOnly && s.file != nil:
		s.file.Length = 0
	case x.request.headOnly:
		s.data = nil
	case x.remaining == unknownLength:
	case size > x.remaining:
		return errBodyTooLong(size - x.remaining)
	case size < x.remaining && s.end:
		return errBodyTooShort(x.remaining - size)
	default:
		x.remaining -= size
	}
	if s.trailer != nil {
		return s.trailer.check()
	}
	return nil
}

func (x *exchange) checkSwitch(s *step) error {
	switch r := &x.request; {
	case x.more().handOver.initialize == nil:
		return errNilInitializer
	case s.status == 101 && (r.http10 || !r.header.hasKind(fieldUpgrade)):
		return errUnaskedUpgrade
	case s.status == 101 && !s.header.hasKind(fieldUpgrade):
		return errUnnamedUpgrade
	}
	return x.header.check()
}
