// This file owns an exchange: one request to a server and its answer, in any wire format.

package http1

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/gyre/gyre/codec/internal/wire"
	"github.com/gyre/gyre/core"
)

// An exchange is never reused, so the program may keep any part of it.
//
// It has two sides. The program's side, under mu, decides on any goroutine whether a call is
// allowed, and turns it into a step. The loop's side performs the steps in order, and alone
// talks to the stream. Neither the stream nor the body is called under mu.
type exchange struct {
	// These are set before the handler is called.
	request Request
	server  *Server
	c       *core.Context
	stream  wire.ServerStream
	body    *Body // nil if the request has none

	header Header // belongs to whoever answers
	extras atomic.Pointer[extras]

	mu        sync.Mutex
	remaining int64 // how much more body the answer must have, or unknownLength
	stage     answerStage

	// These belong to the loop.
	life         lifeStage
	receiving    bool // more of the request is to come
	continueOwed bool // the client waits for a 100 that has not been sent
	draining     bool // the group is shutting down
	reported     bool // the outcome is final
	left         bool // the client has closed its sending side
	status       int16
	counted      int32 // the memory of the head, which counts against the input budget
	sent         int64
	follower     follower

	// These are enough for the fields of a usual answer.
	answerText   [48]byte
	answerFields [2]field
}

// A follower is the call of a client that works for this exchange, as a proxy's does. It hears
// what the request's context tells, without the cost of one. It must not call the exchange then.
type follower interface {
	clientLeft()
	answerEnded()
}

// extras are the parts of an exchange that a request which is answered at once does not need.
type extras struct {
	trailer Header // belongs to whoever answers

	// The exchange's mu guards these.
	err         error // why the answer has failed
	ctx         context.Context
	cancel      context.CancelCauseFunc
	over        error // why the context has ended, kept in case it is first asked for later
	relayed     *Body // the source of the answer, which is closed if the answer ends first
	relayStatus int
	handOver    *handOver
	choosers    []chooser
	outbox

	// These belong to the loop.
	failure     error // why the exchange has failed
	onEnd       []func(Outcome)
	onShutdown  []func()
	transformer *transformer
	inflow
}

func (x *exchange) more() *extras {
	if x.extras.Load() == nil {
		x.extras.CompareAndSwap(nil, &extras{inflow: inflow{period: x.server.limits.BodyTimeout}})
	}
	return x.extras.Load()
}

// newExchange returns an exchange whose request has room for that much text and that many fields.
// Allocating is the largest cost of a request, so a short head shares the exchange's memory.
func newExchange(server *Server, c *core.Context, stream wire.ServerStream, text, fields int) (x *exchange) {
	switch {
	case text <= 160 && fields <= 4:
		short := &struct {
			exchange
			text   [160]byte
			fields [4]field
		}{}
		x = &short.exchange
		x.request.header.text, x.request.header.fields = short.text[:0], short.fields[:0]
	case text <= 224 && fields <= 6:
		usual := &struct {
			exchange
			text   [224]byte
			fields [6]field
		}{}
		x = &usual.exchange
		x.request.header.text, x.request.header.fields = usual.text[:0], usual.fields[:0]
	default:
		x = &exchange{}
		x.request.header.text, x.request.header.fields = make([]byte, 0, text), make([]field, 0, fields)
	}
	x.server, x.c, x.stream, x.request.x, x.request.header.owner = server, c, stream, x, &x.request.header
	x.header.text, x.header.fields, x.header.owner = x.answerText[:0], x.answerFields[:0], &x.header
	return x
}

// exchanges is a Server as another wire format sees it.
type exchanges Server

func (s *exchanges) Begin(c *core.Context, stream wire.ServerStream, request *wire.Request) wire.Exchange {
	text, fields := len(request.Method)+len(request.Target)+len("Host: ")+len(request.Host), 1
	for ; request.Fields != nil && fields <= request.Fields.Len(); fields++ {
		name, value := request.Fields.Field(fields - 1)
		text += len(name) + len(": ") + len(value)
	}
	x := newExchange((*Server)(s), c, stream, text, fields)
	if refusal := x.request.adopt(request); refusal != nil {
		x.more().failure = refusal
	}
	return x
}

// Serve calls the handler.
func (x *exchange) Serve() {
	r := &x.request
	if e := x.extras.Load(); e != nil {
		x.Refuse(e.failure)
		return
	}
	if r.hasBody() {
		x.receiving, x.continueOwed = true, r.continues
		x.body = newBody(x.c.Loop(), x.c.Channel(), x, r.length)
		x.body.header, x.body.limit = &r.header, x.server.limits.MaxBody
	}
	size := min(cap(r.header.text)+cap(r.header.fields)*int(unsafe.Sizeof(field{})), largestCount)
	x.callHandler()
	if x.life < finished {
		x.counted = int32(size)
		x.c.Channel().CountInput(size)
		x.awaitBody()
	}
}

func (x *exchange) callHandler() {
	defer x.containPanic()
	x.server.handler(ResponseWriter{x}, &x.request)
}

// containPanic is deferred around the program's code, whose panic costs only this exchange.
func (x *exchange) containPanic() {
	if value := recover(); value != nil {
		cause := panicError(value)
		x.abort(cause)
		logFault(x.c.Channel(), cause)
	}
}

func (x *exchange) context() context.Context {
	x.mu.Lock()
	defer x.mu.Unlock()
	e := x.more()
	if e.ctx == nil {
		e.ctx, e.cancel = context.WithCancelCause(context.Background())
		if e.over != nil {
			e.cancel(e.over)
		} else if x.stage == answerEnded {
			e.endContext(ErrAnswered)
		}
	}
	return e.ctx
}

// endContext ends the request's context. The caller must hold mu.
func (e *extras) endContext(cause error) {
	if e.over != nil {
		return
	}
	e.over = cause
	if e.cancel != nil {
		e.cancel(cause)
	}
}

var errClientGone = errors.New("http1: the client has closed the connection")

// Left ends the context of a request that is still open.
func (x *exchange) Left() {
	if x.left || x.reported {
		return
	}
	x.left = true
	if x.follower != nil {
		x.follower.clientLeft()
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.stage < answerEnded {
		x.more().endContext(errClientGone)
	}
}

// Shutdown tells those who have asked, and stops waiting for a body that nobody wants.
func (x *exchange) Shutdown() {
	x.draining = true
	if e := x.extras.Load(); e != nil {
		for _, hook := range e.onShutdown {
			x.addShutdownHook(hook)
		}
		e.onShutdown = nil
	}
	x.dropUnwantedBody()
}

func (x *exchange) addShutdownHook(hook func()) {
	switch {
	case x.reported:
	case x.draining:
		core.Post(x.c.Loop(), func() {
			defer x.containPanic()
			if !x.reported {
				hook()
			}
		})
	default:
		x.more().onShutdown = append(x.more().onShutdown, hook)
	}
}

func (x *exchange) addEndHook(hook func(Outcome)) {
	if !x.reported {
		x.more().onEnd = append(x.more().onEnd, hook)
		return
	}
	outcome := Outcome{Status: int(x.status), Sent: x.sent}
	if e := x.extras.Load(); e != nil {
		outcome.Err = e.failure
	}
	if x.body != nil {
		outcome.Received = x.body.state().pushed
	}
	// A task keeps the hook out of the call that ended the answer, whose caller may hold a lock.
	core.Post(x.c.Loop(), func() { hook(outcome) })
}

// report makes the outcome final. cause is nil for a whole answer.
func (x *exchange) report(cause error) {
	if x.reported {
		return
	}
	x.reported = true
	if follower := x.follower; follower != nil {
		x.follower = nil
		follower.answerEnded()
	}
	e := x.extras.Load()
	if e == nil {
		return
	}
	hooks := e.onEnd
	e.failure, e.onEnd, e.onShutdown = cause, nil, nil
	for i := range hooks {
		x.addEndHook(hooks[len(hooks)-1-i])
	}
	x.mu.Lock()
	relayed := e.relayed
	e.relayed = nil
	x.mu.Unlock()
	if relayed != nil {
		_ = relayed.Close()
	}
}

// setTimeouts changes the timeouts that are not negative.
func (x *exchange) setTimeouts(body, stall time.Duration) {
	if x.life < finished && body >= 0 {
		x.more().period = body
		x.awaitBody()
	}
	if x.life < finished && stall >= 0 {
		x.stream.SetStallTimeout(stall)
	}
}
