package core

// This file owns sweeps. A sweep is a run of turns after which the loop has handled all the
// I/O that was waiting when it began. A timer can run while the peer's answer is still
// unread in the kernel, above all after the loop was blocked. So code that would blame a
// peer for its silence first waits for a sweep.

const (
	// A sweep ends after quietTurns in a row without I/O. A completion transport needs one
	// turn to ask again, and one to hear the answer.
	quietTurns = 2
	// A sweep also ends after more than staleTurns in a row that served no new channel.
	// Transports serve ready channels in rotation, so no other channel can be waiting.
	staleTurns = 8
)

// A sweep follows the loop's I/O while tasks wait for it. If neither rule above ends it, it
// ends when there have been enough reports for every channel to have been served twice.
type sweep struct {
	waiting, next       []func() // the tasks that wait for this sweep, and for the one after it
	served              []uint64 // a bit for each slot of the roster, set once that channel has been served
	reports             int64    // the batches of reads and the sends that the transport has reported
	reportsBefore       int64    // the value of reports after the last turn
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

// advance is called after the I/O of each turn. It ends the current sweep if that is
// complete, and starts the next.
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
