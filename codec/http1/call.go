// This file owns a call: one request of a client, from its submission to the end of its
// response. It knows no wire format, only the messages of a client's codec.

package http1

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/gyre/gyre/codec/internal/multiplex"
	"github.com/gyre/gyre/codec/internal/settings"
	"github.com/gyre/gyre/codec/internal/weburl"
	"github.com/gyre/gyre/core"
)

const (
	// maxRefusals is how often a call is sent again after a server has turned it away unhandled.
	maxRefusals = 8
	// smallBody is the most content that is worth copying, and that is taken to have reached a
	// server without asking the kernel.
	smallBody = 16 << 10
)

type callStage uint8

const (
	callUnsent    callStage = iota // it has no connection, and no server has handled it
	callAsking                     // the request's head has been written
	callReceiving                  // the response's head has come
	callSwitched                   // the response has left HTTP, and Response.Upgrade is awaited
	callEnded
)

// A call is one request of a client. It may use several connections in turn.
type call struct {
	// These do not change once the call has been submitted.
	client  *Client
	limits  *settings.Settings
	home    core.EventLoop // runs the program's callbacks
	loop    core.EventLoop // runs the call and its connection
	asked   terms
	promise func(*Response, error)
	interim func(*ResponseHead)
	gateway party     // takes the place of promise and interim, unless nil
	from    *exchange // the request that a gateway forwards

	// These belong to the loop.
	stage       callStage
	server      weburl.Server
	head        RequestHead
	upload      upload
	carrier     *carrier
	stopWaiting context.CancelFunc // gives up the wait for a connection
	stopWatch   func() bool        // stops watching the caller's context
	refusals    int
	// staleUpTo is set once the call has met a connection that died while it was idle. Those
	// that went idle no later than that one are not trusted either.
	staleUpTo uint64
	left      bool // a gateway's client has closed its sending side
	delivered bool
	received  int64
	length    int64 // as the response declares it
	response  *Response
	// lentHead takes the place of response if a gateway is to be lent the whole body at once.
	lentHead *ResponseHead

	// memory is enough for the head of a usual request.
	memory struct {
		text   [288]byte
		fields [10]field
	}
}

func (c *Client) newCall(home core.EventLoop) *call {
	call := &call{client: c, limits: c.limits, home: home}
	m, header := &call.memory, &call.head.Header
	header.text, header.fields, header.owner = m.text[:0], m.fields[:0], header
	return call
}

// check applies the call's options, refuses a request that no connection could send, and
// chooses the call's loop.
func (c *call) check(options []Option) (err error) {
	if len(options) > 0 {
		c.limits, err = settings.Derive(c.limits, settings.Call, options)
		if err != nil {
			return err
		}
	}
	c.asked, err = checkRequest(&c.head)
	switch {
	case err != nil:
		return err
	case c.asked.upgrade && c.upload.source != nil && c.head.ContentLength != 0:
		return invalid("a request for an upgrade cannot have a Stream, since the switch could come before its end")
	case c.server.HTTP2 && c.limits.Multiplex == nil:
		return errors.New("an h2c:// URL needs a client of package http2")
	case c.home.Group() != c.client.group:
		return errors.New("the loop is not one of the client's group")
	}
	// A connection that leaves HTTP stays with its caller, since its next handlers may block.
	c.loop = c.home
	if c.client.onlyLoop != nil && !c.asked.maySwitch() {
		c.loop = c.client.onlyLoop
	}
	return nil
}

func (c *call) submit(ctx context.Context) {
	if !c.loop.InEventLoop() {
		core.Post(c.loop, func() { c.begin(ctx) })
		return
	}
	c.begin(ctx)
}

func (c *call) begin(ctx context.Context) {
	if !c.loop.InEventLoop() {
		c.finish(core.ErrShutdown, nil)
		return
	}
	if ctx.Done() != nil {
		c.stopWatch = context.AfterFunc(ctx, func() { c.abort(contextError(ctx)) })
	}
	c.dispatch()
}

// contextError matches the context's error, and its cause if that is another.
func contextError(ctx context.Context) error {
	err := ctx.Err()
	if err != nil && context.Cause(ctx) != err {
		return fmt.Errorf("%w: %w", err, context.Cause(ctx))
	}
	return err
}

// dispatch finds the call a connection.
func (c *call) dispatch() {
	c.stage = callUnsent
	if to, err := c.client.destinationOf(c); err != nil {
		c.unhandled(err)
	} else {
		to.dispatch(c)
	}
}

// send begins the request on a carrier.
func (c *call) send(on *carrier) {
	c.stage, c.carrier = callAsking, on
	on.c.Write(&c.head)
	if c.carrier == on {
		c.beginUpload()
	}
}

// informed takes an interim response.
func (c *call) informed(head *ResponseHead) {
	if c.home != c.loop {
		core.Post(c.home, func() { c.tellInterim(head) })
	} else {
		c.tellInterim(head)
	}
	if head.Status == 100 {
		c.stopExpecting(true)
	}
}

func (c *call) tellInterim(head *ResponseHead) {
	if c.gateway != nil {
		c.gateway.Inform(head)
	} else if c.interim != nil {
		c.interim(head)
	}
}

// answered takes the head of the final response. One whose body is empty, or small and at hand,
// waits for that. The program then gets it whole, and finds its connection free.
func (c *call) answered(head *ResponseHead, atHand bool) {
	empty := head.ContentLength == 0 || c.asked.headOnly || !statusAllowsBody(head.Status)
	if !empty && head.ContentLength > c.limits.MaxBody {
		c.carrier.fail(bodyTooLarge(c.limits.MaxBody))
		return
	}
	c.stage, c.length = callReceiving, head.ContentLength
	small := !empty && atHand && head.ContentLength <= smallBody
	if small && c.gateway != nil && c.home == c.loop {
		c.lentHead = head
	} else {
		c.makeResponse(head, empty)
	}
	c.reviewUpload(head)
	switch {
	case c.stage == callEnded:
	case c.asked.switchedBy(head.Status):
		c.stage = callSwitched
		c.carrier.awaitUpgrade()
		c.response.Body.finish(io.EOF, Header{})
		c.deliver(c.response, nil)
	case !empty && !small:
		c.deliver(c.response, nil)
	}
}

func (c *call) makeResponse(head *ResponseHead, empty bool) {
	both := &struct {
		Response
		body Body
	}{}
	c.response, both.Response = &both.Response, Response{ResponseHead: *head, Body: &both.body, call: c}
	length := head.ContentLength
	if c.gateway != nil && !empty {
		length = forwardedLength(length, &head.Header)
	}
	both.body.init(c.home, c.carrier.c.Channel(), c, length)
	both.body.header = &both.Header
}

func (c *call) deliver(response *Response, err error) {
	c.delivered = true
	switch {
	case c.gateway == nil:
		c.promise(response, err)
	case c.home != c.loop:
		core.Post(c.home, func() { (*forwarded)(c).tell(response, err) })
	default:
		(*forwarded)(c).tell(response, err)
	}
}

// receive takes a piece of the response's body.
func (c *call) receive(p []byte) {
	c.received += int64(len(p))
	switch {
	case c.received > c.limits.MaxBody:
		c.carrier.fail(bodyTooLarge(c.limits.MaxBody))
	case c.lentHead != nil:
		c.delivered = true
		c.gateway.Respond(c.lentHead, p)
	default:
		c.response.Body.push(p)
		c.reviewBody()
	}
}

// reviewBody pauses the response while the program is behind, and ends the call if the program
// has closed the body.
func (c *call) reviewBody() {
	if c.stage != callReceiving || c.response == nil || !c.delivered {
		return
	}
	if state := c.response.Body.state(); state.closed {
		c.carrier.abandon(c.length - c.received)
		c.finish(ErrBodyClosed, nil)
	} else {
		c.carrier.c.SetPaused(state.full)
		c.carrier.awaitTaker(state.full && !state.taken)
	}
}

func (c *call) bodyWanted() {}

func (c *call) bodyChanged() { core.Post(c.loop, c.reviewBody) }

// abort ends the call from any goroutine.
func (c *call) abort(cause error) {
	core.Post(c.loop, func() {
		if _, panicked := cause.(*core.PanicError); !panicked {
			c.reviewBody() // a body that was closed first may yet save its connection
		}
		c.fail(cause)
	})
}

func (c *call) fail(cause error) {
	if c.carrier != nil {
		c.carrier.fail(cause)
	} else if c.stage != callEnded {
		c.finish(cause, nil)
	}
}

// lost takes the failure of the call's carrier, and sends the request again if that is safe.
// staleAt is not zero if the connection may have died while it was idle.
func (c *call) lost(cause error, staleAt uint64) {
	switch refused := errors.Is(cause, multiplex.ErrRefused); {
	case c.stage != callAsking || c.upload.spent:
		c.finish(cause, nil)
	case refused:
		c.refused(cause)
	case staleAt != 0 && c.staleUpTo == 0 && c.repeatable():
		c.staleUpTo = staleAt
		c.dispatch()
	default:
		c.finish(cause, nil)
	}
}

// refused tries again after a connection has turned the request away.
func (c *call) refused(cause error) {
	c.refusals++
	if c.refusals > maxRefusals {
		c.unhandled(cause)
	} else {
		c.dispatch()
	}
}

// unhandled ends a call that its server has not handled, unless a gateway has another server.
func (c *call) unhandled(cause error) {
	if c.gateway != nil {
		if next, ok := c.gateway.Reroute(cause); ok {
			c.server, c.refusals = next, 0
			c.dispatch()
			return
		}
	}
	c.finish(cause, nil)
}

var idempotentMethods = []string{"GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"}

func (c *call) repeatable() bool {
	idempotent := slices.Contains(idempotentMethods, c.head.Method) || c.head.Header.Has("Idempotency-Key")
	return idempotent && (c.upload.source == nil || c.head.ContentLength == 0)
}

// finish ends a call that has no carrier. err is io.EOF for a whole response, which end closes.
func (c *call) finish(err error, end *End) {
	c.stage = callEnded
	if c.stopWatch != nil {
		c.stopWatch()
	}
	if c.stopWaiting != nil {
		c.stopWaiting()
	}
	c.endUpload()
	if end == nil {
		err, end = fmt.Errorf("http1: %s to %s: %w", c.head.Method, c.server.Address, err), bareEnd
	}
	if c.response != nil {
		c.response.Body.disown()
		c.response.Body.finish(err, end.Trailer)
		err = nil
	}
	if !c.delivered {
		c.deliver(c.response, err)
	}
}

// handOver gives the connection of a response that switched protocols to initialize.
func (c *call) handOver(initialize core.Initializer) (*core.Channel, error) {
	switch {
	case initialize == nil:
		return nil, errNilInitializer
	case c.stage != callSwitched:
		return nil, errors.New("http1: the response has no connection to hand over: it switched no protocol, or the connection has closed or been taken")
	}
	return c.carrier.handOver(initialize)
}
