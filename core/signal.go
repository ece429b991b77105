package core

type signalKind uint8

const (
	signalWrite signalKind = iota // only ever waits in a gate
	signalMark
	signalCloseWrite
	signalClose
)

// signal is an outbound operation that must not overtake the writes before it.
type signal struct {
	kind   signalKind
	parcel parcel
	future *Future[struct{}]
}

// event is the handler method that takes the signal over, if there is one.
func (s signal) event() eventSet {
	switch s.kind {
	case signalClose:
		return onClose
	case signalCloseWrite:
		return onCloseWrite
	default:
		return 0
	}
}

// travel takes a signal towards the head, flushing the handlers on its way.
func (ch *Channel) travel(origin *Context, s signal) {
	c := origin
	for ch.phase < phaseClosed {
		if c = ch.pipeline.nextOutbound(c, onFlush|s.event()); c == nil {
			break
		}
		if c.gated {
			c.holdBack(s)
			return
		}
		if c.handleSignal(s) {
			return
		}
	}
	switch s.kind {
	case signalClose:
		ch.beginClosing(nil)
	case signalCloseWrite:
		ch.beginEndingOutput()
	default:
		ch.addMark(s.future)
	}
}

// handleSignal reports whether the handler took the signal over.
func (c *Context) handleSignal(s signal) (taken bool) {
	c.callFlush()
	event := c.events & s.event()
	if event == 0 || c.state == contextRemoved {
		return false
	}
	// A handler hears of each close once; it may be deferring the first.
	if c.heard&event == 0 {
		c.heard |= event
		c.callClose(event)
	}
	return true
}

func (c *Context) callFlush() {
	if c.events&onFlush != 0 {
		c.ch.depth++
		defer c.ch.leaveOutbound()
		c.handler.(FlushHandler).OnFlush(c)
	}
}

func (c *Context) callClose(event eventSet) {
	c.ch.depth++
	defer c.ch.leaveOutbound()
	if event == onClose {
		c.handler.(CloseHandler).OnClose(c)
	} else {
		c.handler.(CloseWriteHandler).OnCloseWrite(c)
	}
}

func (ch *Channel) flushHandlers(origin *Context) {
	outer := ch.output.flushing
	ch.output.flushing = true
	for c := ch.pipeline.nextOutbound(origin, onFlush); c != nil; c = ch.pipeline.nextOutbound(c, onFlush) {
		c.callFlush()
	}
	ch.output.flushing = outer
}

func (ch *Channel) flush(origin *Context) {
	if ch.phase < phaseClosed {
		ch.flushHandlers(origin)
		if ch.loop.batcher != nil {
			ch.sendAheadOfBatch()
		}
		ch.transmit()
		if ch.loop.batcher != nil {
			ch.loop.batcher.Submit()
		}
		ch.noteWrites()
	}
}

// mark is a future that waits for the output to reach a position.
type mark struct {
	position int64
	future   *Future[struct{}]
	cost     int64
}

// Futures for a mass of tiny messages outweigh their bytes, so all but the
// first few count towards the backlog.
const (
	freeMarks = 256
	markCost  = 128
)

func (ch *Channel) addMark(future *Future[struct{}]) {
	if ch.phase >= phaseClosed || ch.extras().droppedWrite {
		future.fail(ch.refusal())
		return
	}
	m := mark{position: ch.out.written, future: future}
	if len(ch.extra.marks) >= freeMarks {
		m.cost = markCost
		ch.account(markCost)
	}
	ch.extra.marks = append(ch.extra.marks, m)
	ch.noteWrites()
}

func (ch *Channel) completeMarks() {
	marks := ch.extra.marks
	for len(marks) > 0 && marks[0].position <= ch.out.sent {
		marks[0].future.complete(struct{}{}, nil)
		if marks[0].cost > 0 {
			ch.unposted -= marks[0].cost
			ch.noteWrites()
		}
		marks[0], marks = mark{}, marks[1:]
	}
	if ch.extra.marks = marks; len(marks) == 0 {
		ch.extra.marks = nil
	}
}
