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

// An exchange is shared by the loop and whoever answers. One that is answered
// before its handler returns is reused; any other is left to the collector.
type exchange struct {
	// These are set before the handler is called.
	conn       *serverConn
	request    Request
	text       []byte // the memory of the request's head
	fieldCount int    // as parsed
	body       *Body  // nil if the request has none

	// These belong to whoever answers.
	header, trailer Header

	// The sender's mu guards these too.
	sender
	// generation tells the writers of this request from those of earlier ones. It changes
	// when an answer ends inside its handler, after which they look at nothing else.
	// It is atomic since Header and Trailer do not take mu.
	generation   atomic.Uint32
	plain        []byte // the memory in which RespondText makes bytes of its text
	relayStatus  int
	terms        terms
	continueOwed bool
	ctx          context.Context
	cancel       context.CancelCauseFunc
	over         error // why the context has ended, or would have
	handOver     *handOver
	cause        error // why the connection must end
	refusable    bool  // nothing of the answer has been sent, so a status can be

	// These belong to the loop.
	inHandler  bool
	date       []byte // the Date field, which serves all the requests of one read
	answered   bool
	disturbed  bool // the connection has to look at cause, handOver and terms
	progress   int  // bytes of body since the timeout was last reset
	lastOutput int64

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
	atOnce     bool // it does not wait for the request's body
}

var exchanges = sync.Pool{New: func() any {
	x := &exchange{}
	x.request.x = x
	m := &x.memory
	x.text, x.scratch, x.request.header.fields = m.text[:0], m.scratch[:0], m.fields[:0]
	x.header = Header{text: m.answerText[:0], fields: m.answerFields[:0], owner: &x.header}
	return x
}}

// begin takes over the head that has been parsed in place.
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
		x.body = newBody(conn.c.Channel(), x, r.length)
	}
}

// reset makes an exchange that was answered at once ready for another request.
func (x *exchange) reset() {
	x.stage, x.ctx, x.cancel, x.over = headUnsent, nil, nil, nil
	if h := &x.request.header; h.owner != h {
		*h = Header{} // the handler has put another in its place
	} else {
		x.request.intact = len(h.text) == len(x.text) && len(h.fields) == x.fieldCount
	}
	x.header.reset()
	x.trailer.reset()
	x.request.expired, x.answered, x.disturbed = true, false, false
}

// release puts an unused exchange back, unless a large message has made it grow.
func (x *exchange) release() {
	if cap(x.text)+cap(x.scratch)+cap(x.plain)+cap(x.header.text) <= maxKept {
		x.conn, x.c, x.loop, x.date, x.request.header.text = nil, nil, nil, nil, nil
		x.request.intact = false // one client's fields are never compared with another's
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

// endContext needs mu.
func (x *exchange) endContext(cause error) {
	if x.over == nil {
		if x.over = cause; x.cancel != nil {
			x.cancel(cause)
		}
	}
}

// notify has the connection look at the exchange again. It needs mu, and never runs
// a handler inside its caller.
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

// start returns the final head, in the scratch memory. It needs mu.
func (x *exchange) start(status int, length int64, streamed bool) (head []byte, err error) {
	if status < 200 || x.terms.switchedBy(status) {
		return nil, invalid("the status %d does not end a request: use Inform or Upgrade", status)
	}
	if streamed && status < 300 {
		x.sendContinue() // the handler may yet read, and then it would be too late
	}
	if x.body != nil {
		// The next request could not be found without reading a body that may never come.
		state := x.body.state()
		unwanted := state.closed || !state.taken && !streamed
		x.terms.close = x.terms.close || !state.arrived && (x.continueOwed || unwanted && x.body.length > maxDiscard)
		x.continueOwed = false
	}
	head, x.framer, err = appendResponse(x.scratch, responseLine{status: status, length: length}, &x.header, &x.terms, x.dateLine())
	return head, err
}

// sendContinue needs mu.
func (x *exchange) sendContinue() {
	if x.continueOwed && x.stage == headUnsent {
		x.continueOwed = false
		_ = x.emit(append(x.scratch, "HTTP/1.1 100 Continue\r\n\r\n"...), nil, nil) // the next write fails too
	}
}

// finishAnswer needs mu.
func (x *exchange) finishAnswer(trailer *Header) error {
	err := x.end(trailer)
	if err == nil {
		x.endContext(ErrAnswered)
		x.notify()
	}
	return err
}

// unlock lets go of mu. If err is not nil the answer is broken, and ends the connection.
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
