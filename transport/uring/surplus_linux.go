package uring

import "bytes"

// A multishot receive may fill every buffer before the loop can stop it. A stream
// reports longestRun of them a turn, so that its handlers' backpressure has time
// to act, and keeps copies of the rest as its surplus.

// takeShare reports whether the stream may report another buffer in this turn.
func (s *stream) takeShare() bool {
	if s.turn != s.loop.turns {
		s.turn, s.share = s.loop.turns, 0
	}
	if s.share == longestRun {
		return false
	}
	s.share++
	return true
}

// putOff also takes the end of the input, which must not overtake the bytes.
func (s *stream) putOff(c completion) {
	c.input = bytes.Clone(c.input)
	s.surplus, s.rationed = append(s.surplus, c), true
	s.sync()
	if !c.followed {
		s.link.BatchEnded()
	}
}

// sync asks the kernel for no more until the surplus has been reported.
func (s *stream) sync() {
	wanted := s.reading && !s.closed
	s.wantInput(wanted && len(s.surplus) == 0)
	if wanted && len(s.surplus) > 0 && !s.reminded {
		s.reminded = true
		s.loop.completed = append(s.loop.completed, completion{watch: &s.watch, kind: kindWake})
	}
}

func (s *stream) reportSurplus() {
	s.reminded = false
	defer s.sync()
	for s.reading && len(s.surplus) > 0 && s.takeShare() {
		c := s.surplus[0]
		if s.surplus[0], s.surplus = (completion{}), s.surplus[1:]; len(s.surplus) == 0 {
			s.surplus = nil
		}
		c.followed = true
		s.completeReceive(c)
	}
	if !s.closed {
		s.link.BatchEnded()
	}
}
