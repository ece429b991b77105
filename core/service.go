package core

// This file owns what a loop owes its channels, and the order in which it pays.
// Work is noted when it arises and done when the batch of reads or the run of
// tasks ends. That gathers writes, and keeps events out of handlers' own calls.

// service is a channel's standing with its loop.
type service struct {
	writes   bool // output is waiting
	notices  bool // an event or a step of closing is waiting
	listed   bool // it is in the loop's due list
	attended bool // it will be served without being listed
}

// noteWrites has the channel's output sent.
func (s *service) noteWrites(ch *Channel) {
	if !s.writes {
		s.writes = true
		s.list(ch)
	}
}

// sendsNext reports whether the channel will be served before any other.
func (s *service) sendsNext() bool { return s.attended }

func (s *service) expectsWrites() bool { return s.writes }

// notify has the channel's state looked at, and waiting events delivered.
func (s *service) notify(ch *Channel) {
	s.notices = true
	s.list(ch)
}

func (s *service) list(ch *Channel) {
	if !s.listed && !s.attended {
		s.listed = true
		ch.loop.due.add(ch)
	}
}

// expectBatchEnd notes that the transport is delivering a batch of reads.
func (s *service) expectBatchEnd() { s.attended = true }

// forgetBatch is for a closed endpoint, which need not end its batch.
func (s *service) forgetBatch() { s.attended = false }

// inBatch reports whether the end of a batch is expected.
func (s *service) inBatch() bool { return s.attended }

// attend takes on a channel that is at rest, and reports whether it did.
// sendAttended must follow.
func (s *service) attend(ch *Channel) bool {
	if s.listed || s.attended || !atRest(ch) {
		return false
	}
	s.attended = true
	return true
}

// atRest reports whether serving the channel's output would have nothing to do.
func atRest(ch *Channel) bool {
	return ch.sender.settled() && ch.life.takesNewWrites() && !ch.meter.unwritable() && !ch.meter.throttled()
}

// sendAttended gives the kernel what has been written. Whatever more that leads
// to is left to the due list, so that no handler hears of it yet.
func (s *service) sendAttended(ch *Channel) {
	if s.writes && ch.life.takesNewWrites() {
		if ch.pipeline.takes(onFlush) {
			ch.out.flushHandlers(ch, nil)
		}
		ch.sender.transmit(ch, sendsPerTurn)
		ch.meter.postChanges(ch)
		s.writes = !atRest(ch)
	}
	if s.attended = false; s.writes || s.notices {
		s.list(ch)
	}
}

func (s *service) serveListed(ch *Channel) {
	s.listed = false
	s.serve(ch)
}

// restart makes up for a goroutine that ended while it had the channel in hand.
func (s *service) restart(ch *Channel) {
	s.writes, s.listed, s.attended = true, false, false
	s.notify(ch)
}

// serve runs what is queued, delivers what is waiting, sends what was written,
// and takes closing on. No handler is running when it is called.
func (s *service) serve(ch *Channel) {
	s.attended = true
	// Broadcasts alone can wait for their task, which gathers those of the whole turn.
	if s.notices || !ch.mail.empty() || !ch.life.takesNewWrites() {
		ch.mail.catchUp(ch)
	}
	if s.notices {
		s.notices = false
		ch.in.deliverWaiting(ch)
		ch.life.advanceBeforeSending(ch)
		ch.in.syncReading(ch)
	}
	if ch.Active() {
		if ch.pipeline.takes(onFlush) && (s.writes || ch.life.state().output == outputSealed) {
			ch.out.flushHandlers(ch, nil)
		}
		s.writes = false
		ch.sender.transmit(ch, sendsPerTurn)
		s.afterSending(ch)
	}
	if ch.life.closed() && ch.life.state().stage == stageClosed {
		ch.life.finish(ch)
	}
	s.attended = false
	if (s.writes || s.notices) && ch.life.state().stage != stageFinished {
		s.list(ch)
	}
}

func (s *service) afterSending(ch *Channel) {
	ch.meter.settle(ch)
	ch.sender.completeMarks(ch)
	if !ch.life.takesNewWrites() {
		ch.life.advanceAfterSending(ch)
	}
	ch.sender.watchProgress(ch)
}

// dueList is a loop's channels that wait to be served.
type dueList struct {
	channels, spare []*Channel
}

func (d *dueList) add(ch *Channel) {
	d.channels = append(d.channels, ch)
	ch.loop.wake()
}

func (d *dueList) len() int { return len(d.channels) }

// serve serves the listed channels. Those that this lists wait for the next
// call, so that no channel can keep the loop to itself.
func (d *dueList) serve() {
	if len(d.channels) == 0 {
		return
	}
	due := d.channels
	d.channels, d.spare = d.spare, nil
	for i, ch := range due {
		due[i] = nil
		ch.service.serveListed(ch)
	}
	d.spare = due[:0]
}

// offer has each listed channel offer its queue to the kernel. It runs no handler.
func (d *dueList) offer() {
	for i := 0; i < len(d.channels); i++ {
		ch := d.channels[i]
		ch.sender.offerNow(ch)
		ch.meter.post(ch)
	}
}

// onLoop runs change on the channel's loop: at once if the caller is that loop.
func (ch *Channel) onLoop(change func()) {
	if ch.loop.InEventLoop() {
		change()
	} else if ch.Active() {
		ch.loop.post(followUp(change))
	}
}
