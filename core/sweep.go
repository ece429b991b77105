package core

// This file owns a loop's wait to have caught up with its I/O. Timers run before
// all the input that waits in the kernel has been read, above all after the loop
// was blocked. So whatever blames a peer for silence first waits for a sweep.

const (
	// quietTurns is how many turns in a row must find no I/O. A completion transport
	// needs one to ask again and one to hear the answer.
	quietTurns = 2
	// staleTurns is how many turns in a row may serve only channels that have had
	// their turn. Transports serve ready channels in rotation, so no other is waiting.
	staleTurns = 8
)

// A sweep ends when the loop finds no more I/O. On a loop that is never idle it
// ends when the same channels keep coming up, and at the latest when there have
// been enough reports for every channel to have had its turn twice.
type sweep struct {
	waiting, next       []func() // for this sweep, and for the one after it
	served              []uint64 // a bit for each slot of the roster
	reports             int64
	reportsBefore       int64 // as of the last turn
	turns, quiet, stale int
}

func (s *sweep) noteReport() { s.reports++ }

// noteServed is told of a channel whose bytes have moved, in or out.
func (s *sweep) noteServed(slot rosterSlot) {
	if len(s.waiting) > 0 {
		s.markServed(slot)
	}
}

func (s *sweep) markServed(slot rosterSlot) {
	word, bit := int(slot/64), uint64(1)<<(slot%64)
	if word >= len(s.served) {
		s.served = append(s.served, make([]uint64, word+1-len(s.served))...)
	}
	if s.served[word]&bit == 0 {
		s.served[word] |= bit
		s.stale = 0
	}
}

func (s *sweep) underWay() bool { return len(s.waiting)+len(s.next) > 0 }

// then runs task after a whole sweep that starts no sooner than now.
func (s *sweep) then(l *Loop, task func()) {
	s.next = append(s.next, task)
	l.wake()
}

// advance follows the I/O of each turn.
func (s *sweep) advance(l *Loop) {
	if len(s.waiting) > 0 {
		s.countTurn(l)
	}
	if len(s.waiting) == 0 && len(s.next) > 0 {
		*s = sweep{waiting: s.next, served: s.served[:0]}
	}
}

func (s *sweep) countTurn(l *Loop) {
	s.turns, s.quiet, s.stale = s.turns+1, s.quiet+1, s.stale+1
	if s.reports != s.reportsBefore {
		s.quiet, s.reportsBefore = 0, s.reports
	}
	if s.quiet >= quietTurns || s.stale > staleTurns || s.turns >= quietTurns && s.reports >= 2*l.counters.openChannels() {
		for _, task := range s.waiting {
			l.tasks.Push(followUp(task))
		}
		s.waiting = nil
	}
}
