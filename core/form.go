package core

// This file lists everything in which a stream channel and a datagram channel differ.
// Each channel's settings point to one of the two forms, and the parts call through it.
//
// One idea explains most of the differences. A stream must never have a hole, so losing
// one message ends the channel. Datagrams are independent, so each fails alone.

// A form is the behaviour of one kind of socket. It holds functions and is not an
// interface, because an interface's methods would add a stack frame above every send.
// A system call leaves the CPU's caches cold, so each such frame has a measurable cost.
type form struct {
	datagrams bool
	// awaitsPeer says that a closing channel goes on reading, and discards the input,
	// until it is sure that the peer has all the output.
	awaitsPeer bool

	// admitWhenFull decides, on the loop, about a write that finds the backlog at its
	// limit even after the kernel has been offered the queue.
	admitWhenFull func(m *meter, ch *Channel) error
	// admitPastLimit decides about another goroutine's write that finds the backlog at
	// its limit, or the group over its budget.
	admitPastLimit func(m *meter, ch *Channel) error
	// writeRefused is told that a write of a Context, which returns no error, was refused.
	writeRefused func(ch *Channel, err error)
	// writeRejected reports a message that has no future and could not be encoded or queued.
	writeRejected func(o *outbound, ch *Channel, err error)
	// answerRejected is writeRejected for a message that OnError wrote about the error answered.
	answerRejected func(o *outbound, ch *Channel, answered, err error)

	// queueMessage queues a message that is not plain bytes.
	queueMessage func(s *sender, ch *Channel, msg any) error
	// offer gives the front of the queue to the endpoint.
	offer func(s *sender, ch *Channel) (offered, n int, err error)
	// sent takes n positions off the queue, and then deals with err.
	sent func(s *sender, ch *Channel, n int, err error)
	// sendAheadOfBatch sends what it can without waiting for the loop's [SendBatcher].
	sendAheadOfBatch func(s *sender, ch *Channel)
	// unacked returns how much sent output the peer has yet to acknowledge, if that is known.
	unacked func(Endpoint) (n int, known bool)
	// sendFIN tells the peer that the output has ended.
	sendFIN func(Endpoint) error

	// readFailed is told of the peer's FIN, or of an error in reading.
	readFailed func(in *inbound, ch *Channel, err error)
}

var streamForm, datagramForm form

// The forms are filled in here because their functions refer back to them, which the
// initializer of a variable may not do.
func init() {
	streamForm = form{
		awaitsPeer:       true,
		admitWhenFull:    (*meter).admitToFullStream,
		admitPastLimit:   (*meter).admitToStreamPastLimit,
		writeRefused:     func(*Channel, error) {}, // The stream is closing, and Channel.Err says why.
		writeRejected:    (*outbound).streamWriteRejected,
		answerRejected:   (*outbound).streamAnswerRejected,
		queueMessage:     (*sender).queueStreamMessage,
		offer:            (*sender).offerStream,
		sent:             (*sender).streamSent,
		sendAheadOfBatch: (*sender).sendAheadOfBatch,
		unacked:          unackedOfStream,
		sendFIN:          Endpoint.CloseWrite,
		readFailed:       (*inbound).streamReadFailed,
	}
	datagramForm = form{
		datagrams:        true,
		admitWhenFull:    (*meter).refuseDatagram,
		admitPastLimit:   (*meter).admitDatagramPastLimit,
		writeRefused:     datagramRefused,
		writeRejected:    (*outbound).datagramRejected,
		answerRejected:   (*outbound).datagramAnswerRejected,
		queueMessage:     (*sender).queueDatagramMessage,
		offer:            (*sender).offerDatagrams,
		sent:             (*sender).datagramsSent,
		sendAheadOfBatch: func(*sender, *Channel) {}, // Only a stream has a TrySend.
		unacked:          func(Endpoint) (int, bool) { return 0, false },
		sendFIN:          func(Endpoint) error { return nil },
		readFailed:       (*inbound).datagramReadFailed,
	}
}

func (ch *Channel) form() *form { return ch.config().form }
