// This file owns an exchange: one request to a server, and the state of its answer.

package http1

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/gyre/gyre/core"
)

// maxDiscard is how much of a body that nobody wants is read to keep its connection.
const maxDiscard = 256 << 10

// maxKept is the most memory that an exchange keeps for its next request.
const maxKept = 32 << 10

// An exchange is shared by the loop and whoever answers. If it is answered before
// its handler returns, and has no body, it may be reused for another request. Any other
// is left to the garbage collector.
type exchange struct {
	// These are set before the handler is called.
	conn       *serverConn
	request    Request
	text       []byte // the memory of the request's head
	fieldCount int    // how many fields the head had before the handler ran
	body       *Body  // nil if the request has none

	// These belong to whoever answers.
	header, trailer Header

	// The sender's mu guards these too.
	sender
	// generation grows when an answer ends inside its handler, since the exchange may then
	// be reused. A ResponseWriter of an older generation touches nothing else here. The
	// field is atomic because Header and Trailer read it without mu.
	generation   atomic.Uint32
	plain        []byte // reusable memory into which RespondText copies its text
	relayStatus  int    // the status given to Relay, whose head may be sent later
	terms        terms
	continueOwed bool // the client is waiting for a 100 that has not been sent
	ctx          context.Context
	cancel       context.CancelCauseFunc
	over         error // why the context has ended, kept in case it is first asked for later
	handOver     *handOver
	cause        error // why the connection must end
	refusable    bool  // the answer failed before its head was sent, so an error status can follow

	// These belong to the loop.
	inHandler  bool
	date       []byte // the Date field, which serves all the requests of one read
	answered   bool
	disturbed  bool  // the connection has to look at cause, handOver and terms
	progress   int   // bytes of body since the timeout was last reset
	lastOutput int64 // how much had been written when the wait for the answer last expired

	// memory is enough for a usual request and its answer, so that an exchange that
	// cannot be reused costs one allocation.
	memory struct {
		text, scratch [256]byte
		fields        [8]field
		answerText    [96]byte
		answerFields  [4]field
	}
}

// handOver is a request to give the connection to other handlers.
type handOver struct {
	initialize core.Initializer
	complete   func(*core.Channel, error)
	atOnce     bool // the hand-over does not wait for the request's body
}

var exchanges = sync.Pool{New: func() any {
	x := &exchange{}
	x.request.x = x
	m := &x.memory
	x.text, x.scratch, x.request.header.fields = m.text[:0], m.scratch[:0], m.fields[:0]
	x.header = Header{text: m.answerText[:0], fields: m.answerFields[:0], owner: &x.header}
	return x
}}

// begin prepares the exchange for its handler. It copies the head, which so far points
// into the lent input.
func (x *exchange) begin(conn *serverConn) {
	r := &x.request
	x.text = append(x.text[:0], r.header.text...)
	r.header.text, r.header.owner, r.expired = x.text, &r.header, false
	x.fieldCount = len(r.header.fields)
	if x.conn != conn {
		x.conn, x.c, x.loop = conn, conn.c, conn.c.Loop()
	}
	x.terms, x.continueOwed = r.terms, r.continues
	x.terms.close = x.terms.close || conn.draining
	if r.hasBody() {
		x.body = newBody(x.loop, conn.c.Channel(), x, r.length)
	}
}

// reset makes an exchange that was answered at once ready for another request.
func (x *exchange) reset() {
	x.stage, x.ctx, x.cancel, x.over = headUnsent, nil, nil, nil
	if h := &x.request.header; h.owner != h {
		*h = Header{} // the handler has assigned another Header to it
	}
	x.header.reset()
	x.trailer.reset()
	x.request.expired, x.answered, x.disturbed = true, false, false
}

// release returns an unused exchange to the pool, unless a large message has made it grow.
func (x *exchange) release() {
	if cap(x.text)+cap(x.scratch)+cap(x.plain)+cap(x.header.text) <= maxKept {
		x.conn, x.c, x.loop, x.date, x.request.header.text = nil, nil, nil, nil, nil
		exchanges.Put(x)
	}
}

func (x *exchange) context() context.Context {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.ctx == nil {
		if x.ctx, x.cancel = context.WithCancelCause(context.Background()); x.over != nil {
			x.cancel(x.over)
		}
	}
	return x.ctx
}

// endContext ends the request's context. The caller must hold mu.
func (x *exchange) endContext(cause error) {
	if x.over == nil {
		if x.over = cause; x.cancel != nil {
			x.cancel(cause)
		}
	}
}

// notify has the connection look at the exchange again: when the running callback returns
// if the connection made that call, and otherwise in a task. It never calls the next
// request's handler itself. The caller must hold mu.
func (x *exchange) notify() {
	answered := x.stage == messageSent
	disturbed := x.cause != nil || x.handOver != nil || x.terms.close
	if x.onLoop && x.conn.in.busy {
		if x.answered, x.disturbed = answered, disturbed; answered && x.inHandler {
			x.generation.Add(1)
		}
		return
	}
	x.notifyLater(answered, disturbed)
}

func (x *exchange) notifyLater(answered, disturbed bool) {
	conn := x.conn
	later(x.loop, func() {
		if conn.current == x {
			x.answered, x.disturbed = x.answered || answered, x.disturbed || disturbed
			conn.advance()
		}
	})
}

func (x *exchange) dateLine() []byte {
	if !x.onLoop || !x.inHandler {
		return dateLine(x.loop.Now())
	}
	if x.date == nil {
		x.date = dateLine(x.loop.Now())
	}
	return x.date
}

// start encodes the head of the final response in the scratch memory, and returns it. The
// caller must hold mu.
func (x *exchange) start(status int, length int64, streamed bool) (head []byte, err error) {
	if status < 200 || x.terms.switchedBy(status) {
		return nil, invalid("the status %d does not end a request: use Inform or Upgrade", status)
	}
	if streamed && status < 300 {
		x.sendContinue() // the handler may read the body later, when a 100 could no longer be sent
	}
	if x.body != nil {
		// The next request starts behind this body. If the body may never come, or is too
		// long to discard, the connection must close instead.
		state := x.body.state()
		unwanted := state.closed || !state.taken && !streamed
		x.terms.close = x.terms.close || !state.arrived && (x.continueOwed || unwanted && x.body.length > maxDiscard)
		x.continueOwed = false
	}
	head, x.framer, err = appendResponse(x.scratch, responseLine{status: status, length: length}, &x.header, &x.terms, x.dateLine())
	return head, err
}

// sendContinue sends a 100 if the client is waiting for one. The caller must hold mu.
func (x *exchange) sendContinue() {
	if x.continueOwed && x.stage == headUnsent {
		x.continueOwed = false
		_ = x.emit(append(x.scratch, "HTTP/1.1 100 Continue\r\n\r\n"...), nil, nil) // if this fails, the next write reports it
	}
}

// finishAnswer ends the answer, and tells the connection. The caller must hold mu.
func (x *exchange) finishAnswer(trailer *Header) error {
	err := x.end(trailer)
	if err == nil {
		x.endContext(ErrAnswered)
		x.notify()
	}
	return err
}

// unlock unlocks mu and returns err. An error means that the answer is broken, so unlock
// also has the connection end.
func (x *exchange) unlock(err error) error {
	if err == nil {
		x.mu.Unlock()
		return nil
	}
	if x.cause == nil {
		x.cause, x.refusable = err, x.stage == headUnsent
		x.endContext(err)
	}
	relayed := x.fail(err)
	x.notify()
	x.mu.Unlock()
	if relayed != nil {
		_ = relayed.Close()
	}
	return err
}

func (x *exchange) abort(cause error) {
	x.lockToSend()
	_ = x.unlock(cause)
}

func (x *exchange) bodyWanted() {
	x.lockToSend()
	defer x.mu.Unlock()
	if x.continueOwed {
		x.sendContinue()
		x.notify()
	}
}

func (x *exchange) bodyChanged() {
	x.lockToSend()
	defer x.mu.Unlock()
	x.notify()
}

var errClientGone = errors.New("http1: the client has closed the connection")
