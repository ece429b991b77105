package core

// This file owns a loop's wait to have caught up with its I/O. Timers run before
// all the input that waits in the kernel has been read, above all after the loop
// was blocked. So whatever blames a peer for silence first waits for a sweep.

// quietTurns is how many turns in a row must find no I/O. A completion transport
// needs one to ask again and one to hear the answer.
const quietTurns = 2

// A sweep ends when the loop finds no more I/O, or on a loop that is never idle,
// when it has had enough reports for every channel to have had its turn twice.
type sweep struct {
	waiting, next []func() // for this sweep, and for the one after it
	reports       int64
	reportsBefore int64 // as of the last turn
	turns, quiet  int
}

func (s *sweep) noteReport() { s.reports++ }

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
		*s = sweep{waiting: s.next}
	}
}

func (s *sweep) countTurn(l *Loop) {
	if s.turns, s.quiet = s.turns+1, s.quiet+1; s.reports != s.reportsBefore {
		s.quiet, s.reportsBefore = 0, s.reports
	}
	if s.quiet >= quietTurns || s.turns >= quietTurns && s.reports >= 2*l.counters.channels.Load() {
		for _, task := range s.waiting {
			l.tasks.Push(followUp(task))
		}
		s.waiting = nil
	}
}
