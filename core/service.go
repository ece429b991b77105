package core

// This file owns the work that a loop has to do for its channels, and the order in which it
// does it. Work is noted when it arises. It is done, which is called serving the channel,
// when the batch of reads or the run of tasks ends. That gathers writes into few sends, and
// keeps events from entering a handler in the middle of its own call.

// service records what work waits on one channel, and whether the loop will come to it.
type service struct {
	writes  bool // output is waiting
	notices bool // an event or a step of closing is waiting
	listed  bool // the channel is in the loop's dueList
}

// serve runs the mailbox, delivers waiting events, sends the output, and takes the next
// step of any close. No handler of the channel is running when it is called.
func (s *service) serve(ch *Channel) {
	ch.loop.desk.attend(ch)
	// With an empty mailbox, catching up would only run broadcasts early. Their own task
	// delivers many in one pass, which costs less.
	if !ch.mail.empty() {
		ch.mail.catchUp(ch)
	}
	if s.notices {
		s.notices = false
		ch.in.deliverWaiting(ch)
		ch.family().advance()
		ch.life.advanceBeforeSending(ch)
		ch.in.syncReading(ch)
	}
	s.send(ch)
	if !atRest(ch) {
		s.settle(ch)
	}
	ch.loop.desk.leave(ch)
}

// send flushes the handlers, and offers the output to the kernel.
func (s *service) send(ch *Channel) {
	if ch.pipeline.takes(onFlush) && ch.Active() && (s.writes || ch.life.state().output == outputSealed) {
		ch.out.flushHandlers(ch, nil)
	}
	s.writes = false
	if ch.loop.desk.holds(ch) > 0 {
		ch.sender.sendDesk(ch)
	}
	if !ch.sender.queueEmpty() {
		ch.sender.transmit(ch, sendsPerTurn)
	}
}

// atRest reports whether settle would have nothing to do, as is usual.
func atRest(ch *Channel) bool {
	return (ch.meter.atRest() || awaitsReport(ch)) && ch.life.takesNewWrites() && !ch.out.hasMarks() && !ch.in.throttled()
}

// awaitsReport reports whether the channel's only output is a small send that its transport has
// gathered. The next turn tells what became of it, so it is not charged to the group's budget
// meanwhile, which every loop would otherwise write to twice in each round trip.
func awaitsReport(ch *Channel) bool {
	return ch.sender.blocked() && ch.meter.holdsLittle(ch) && !ch.sender.refused(ch)
}

// settle does all that follows from a send: events, futures, and the next step of a close.
func (s *service) settle(ch *Channel) {
	if ch.Active() {
		ch.meter.post(ch)
		ch.meter.announce(ch)
		_, sent := ch.sender.positions(ch)
		ch.out.endMarks(ch, sent, nil)
		if !ch.life.takesNewWrites() {
			ch.life.advanceAfterSending(ch)
		}
		if ch.sender.blocked() || !ch.life.takesNewWrites() {
			ch.watchPeer()
		}
	}
	if ch.life.state().stage == stageClosed {
		ch.family().advance()
		ch.life.finish(ch)
		s.writes, s.notices = false, false
	}
}

// sendBroadcast ends a broadcast's work on a member that is at the desk. No event may run
// during a broadcast, so anything beyond sending is left for the member to be served.
func (s *service) sendBroadcast(ch *Channel) {
	s.send(ch)
	ch.loop.desk.leave(ch)
	if !atRest(ch) {
		s.list(ch)
	}
}

// noteWrites arranges for the channel's output to be sent.
func (s *service) noteWrites(ch *Channel) {
	if !s.writes {
		s.writes = true
		s.list(ch)
	}
}

// notify arranges for the channel to deliver its waiting events, and to take the next step
// of any close.
func (s *service) notify(ch *Channel) {
	s.notices = true
	s.list(ch)
}

func (s *service) owed() bool { return s.writes || s.notices }

// list makes sure that the channel will be served. The one at the desk is about to be.
func (s *service) list(ch *Channel) {
	if !s.listed && !ch.loop.desk.has(ch) {
		s.listed = true
		ch.loop.due.add(ch)
	}
}

func (s *service) serveListed(ch *Channel) {
	s.listed = false
	s.serve(ch)
}

// restart has the channel served afresh, after runtime.Goexit may have ended the loop's
// goroutine in the middle of serving it.
func (s *service) restart(ch *Channel) {
	ch.loop.desk.leave(ch)
	s.writes, s.listed = true, false
	s.notify(ch)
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

// offer has each listed channel offer its queue to the kernel. It runs no handler, so it leaves
// out children, whose bytes would pass through their parent's.
func (d *dueList) offer() {
	for i := 0; i < len(d.channels); i++ {
		if ch := d.channels[i]; ch.child() == nil {
			ch.sender.offerNow(ch)
			ch.meter.post(ch)
		}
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
