package core

// This file owns the work that a loop has to do for its channels, and the order in which it
// does it. Work is noted when it arises. It is done, which is called serving the channel,
// when the batch of reads or the run of tasks ends. That gathers writes into few sends, and
// keeps events from entering a handler in the middle of its own call.

// service records what work waits on one channel, and whether the loop will come to it.
type service struct {
	writes   bool // output is waiting
	notices  bool // an event or a step of closing is waiting
	listed   bool // the channel is in the loop's dueList
	attended bool // the loop is working on the channel now and will serve it next, so it need not be listed
}

// noteWrites arranges for the channel's output to be sent.
func (s *service) noteWrites(ch *Channel) {
	if !s.writes {
		s.writes = true
		s.list(ch)
	}
}

// sendsNext reports whether the channel will be served before any other.
func (s *service) sendsNext() bool { return s.attended }

func (s *service) expectsWrites() bool { return s.writes }

// notify arranges for the channel to deliver its waiting events, and to take the next step
// of any close.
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

// forgetBatch is called when the endpoint has been closed, since a closed endpoint need not
// end its batch.
func (s *service) forgetBatch() { s.attended = false }

// inBatch reports whether the end of a batch is expected.
func (s *service) inBatch() bool { return s.attended }

// attend lets a broadcast send a channel's output itself, without listing the channel. It
// reports false if the channel has other work. After true, the caller must call
// sendAttended.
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

// sendAttended offers the kernel what has been written since attend. If that leads to more
// work, such as an event, it lists the channel, so that the handlers hear of it after the
// broadcast.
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

// restart has the channel served afresh, after runtime.Goexit may have ended the loop's
// goroutine in the middle of serving it.
func (s *service) restart(ch *Channel) {
	s.writes, s.listed, s.attended = true, false, false
	s.notify(ch)
}

// serve runs the mailbox, delivers waiting events, sends the output, and takes the next
// step of any close. No handler is running when it is called.
func (s *service) serve(ch *Channel) {
	s.attended = true
	// If only broadcasts are waiting, they are left to their own task, which delivers all
	// those of the turn in one pass.
	if s.notices || !ch.mail.empty() || !ch.life.takesNewWrites() {
		ch.mail.catchUp(ch)
	}
	if s.notices {
		s.notices = false
		ch.in.deliverWaiting(ch)
		ch.family().advance()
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
	if ch.sender.blocked() || !ch.life.takesNewWrites() {
		ch.watchPeer()
	}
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

// serve serves the channels that are listed now. Any that are listed meanwhile wait for the
// next call, so that no channel can keep the loop to itself.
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

// onLoop runs change at once if the caller is the channel's loop, and otherwise in a task
// there. The task is not queued if the channel has closed.
func (ch *Channel) onLoop(change func()) {
	if ch.loop.InEventLoop() {
		change()
	} else if ch.Active() {
		ch.loop.post(followUp(change))
	}
}
