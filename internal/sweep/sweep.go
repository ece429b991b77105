// Package sweep tells when a loop has handled all the I/O that was waiting at some moment. The
// run of turns until then is a sweep.
//
// A timer can run while the peer's answer is still unread in the kernel, above all after the
// loop was blocked. So code that would blame a peer for its silence first waits for a sweep.
package sweep

const (
	// A sweep ends after quietTurns in a row without I/O. A completion transport needs one
	// turn to ask again, and one to hear the answer.
	quietTurns = 2
	// A sweep also ends after more than staleTurns in a row that served no new channel.
	// Transports serve ready channels in rotation, so no other channel can be waiting.
	staleTurns = 8
)

// A Sweep follows a loop's I/O while tasks wait for it. If neither rule above ends it, it
// ends when there have been enough reports for every channel to have been served twice.
type Sweep struct {
	waiting, next       []func() // the tasks that wait for this sweep, and for the one after it
	served              []uint64 // a bit for each channel, set once it has been served
	reports             int64    // the batches of reads and the sends that the transport has reported
	reportsBefore       int64    // the value of reports after the last turn
	turns, quiet, stale int
}

// NoteReport is told of a channel whose bytes have moved, in or out. Channels are numbered from zero.
func (s *Sweep) NoteReport(channel int) {
	if len(s.waiting) > 0 {
		s.count(channel)
	}
}

func (s *Sweep) count(channel int) {
	s.reports++
	word, bit := channel/64, uint64(1)<<(channel%64)
	if word >= len(s.served) {
		s.served = append(s.served, make([]uint64, word+1-len(s.served))...)
	}
	if s.served[word]&bit == 0 {
		s.served[word] |= bit
		s.stale = 0
	}
}

// UnderWay reports whether a task waits, in which case the loop must not sleep.
func (s *Sweep) UnderWay() bool { return len(s.waiting)+len(s.next) > 0 }

// Then keeps task until the end of a whole sweep that starts no sooner than now.
func (s *Sweep) Then(task func()) { s.next = append(s.next, task) }

// Advance is called after the I/O of each turn, with the number of open channels. If that
// completes a sweep, it returns the tasks that have waited for it.
func (s *Sweep) Advance(channels int64) (due []func()) {
	s.turns, s.quiet, s.stale = s.turns+1, s.quiet+1, s.stale+1
	if s.reports != s.reportsBefore {
		s.quiet, s.reportsBefore = 0, s.reports
	}
	if len(s.waiting) == 0 || s.quiet >= quietTurns || s.stale > staleTurns || s.turns >= quietTurns && s.reports >= 2*channels {
		due = s.waiting
		*s = Sweep{waiting: s.next, served: s.served[:0]}
	}
	return due
}
