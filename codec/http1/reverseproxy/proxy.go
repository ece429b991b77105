// Package reverseproxy passes a server's requests on to backends, as a handler on the loops and
// over either version of HTTP. It is an intermediary by RFC 9110.
//
// Bodies of any size stream both ways at once, at the pace of the slower side. Upgrades such as
// WebSocket, event streams, interim responses, Expect, trailers and gRPC pass through, and so
// does a cancellation. A backend's failure is a 502 or a 504, or a reset once the answer has
// begun. Why a backend gave no answer goes to the group's logger, as a warning. CONNECT is refused.
package reverseproxy

import (
	"errors"
	"net/netip"
	"os"
	"runtime/debug"
	"slices"
	"time"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http1/internal/gateway"
	"github.com/gyre/gyre/codec/internal/weburl"
	"github.com/gyre/gyre/core"
)

type call = gateway.Call[http1.RequestHead, http1.ResponseHead, http1.Response, http1.Option]

var hooks = gateway.Hooks.(gateway.Calls[http1.Client, http1.Request, http1.RequestHead, http1.ResponseHead, http1.Response, http1.Header, http1.Option])

// drainGrace is how long an endless answer or a WebSocket has to end, once a shutdown has begun.
const drainGrace = time.Second

// A Forward is one request on its way to a backend. The route function fills it in before it
// returns. OnAnswer runs on the request's loop.
type Forward struct {
	// Request is what the client sent. A body that is forwarded has a limit only if the server,
	// or [http1.Request.Configure], has been given [http1.WithMaxBody].
	Request *http1.Request
	// Writer answers the client. The route function may use it in place of setting To.
	Writer http1.ResponseWriter
	// Head is what the backend gets. Its Method, Target and Header may be changed. The Host field
	// is the client's; without one the backend gets its own.
	Head *http1.RequestHead

	// To are the backends to ask. If it stays nil, nothing is forwarded, and the answer is left
	// to Writer, now or later. No timeout ends the wait for that answer.
	To *Backends
	// Options change the client's limits for this request, as in [http1.ClientRequest].
	Options []http1.Option
	// OnAnswer, unless nil, may change the Status and Header of the backend's answer.
	OnAnswer func(answer *http1.ResponseHead)

	_ struct{} // literals must name their fields, so that more can be added
}

type proxy struct {
	client  *http1.Client
	route   func(*Forward)
	trusted []netip.Prefix
	peers   *core.Key[*peer]
}

// New returns a handler that calls route for each request, on its loop, and sends the request
// where that says. The client must be of the server's group. Make it with package http2 to reach
// backends by HTTP/2, as gRPC needs, and with [http1.WithTLS] if they have a private authority.
//
// The proxy sets X-Forwarded-For, X-Forwarded-Host and X-Forwarded-Proto. It first removes those,
// their relatives and Forwarded, unless the request came from a trusted address.
func New(client *http1.Client, route func(*Forward), trusted ...netip.Prefix) http1.Handler {
	if client == nil || route == nil {
		panic("reverseproxy: New needs a client and a route function")
	}
	p := &proxy{client, route, slices.Clone(trusted), core.NewKey[*peer]("reverse proxy's client")}
	return p.serve
}

// A transit is a Forward and its progress. It belongs to the request's loop, apart from what
// Reroute uses.
type transit struct {
	Forward
	call    call
	upgrade *upgrade // nil unless the request asks for one

	backend   *backend
	tried     map[*backend]bool
	addedHost bool
	addedUser bool
}

func (p *proxy) serve(w http1.ResponseWriter, r *http1.Request) {
	from := p.peerOf(r.Channel())
	t := &transit{call: hooks.Begin(p.client, r, from.distrusts)}
	t.Forward = Forward{Request: r, Writer: w, Head: t.call.Head()}
	if !t.prepare(from) {
		return
	}
	p.route(&t.Forward)
	if t.To == nil {
		return
	}
	if err := t.call.Send(t.aim(t.To.pick(nil)), t.Options, isStreamOfCalls(t.Head), t); err != nil {
		t.Answer(nil, err)
	}
}

// aim makes the head fit a backend.
func (t *transit) aim(b *backend) weburl.Server {
	header := &t.Head.Header
	if t.addedHost || !header.Has("Host") {
		header.Set("Host", b.Host)
		t.addedHost = true
	}
	if t.addedUser {
		header.Del("Authorization")
	}
	t.backend, t.addedUser = b, b.Authorization != "" && !header.Has("Authorization")
	if t.addedUser {
		header.Add("Authorization", b.Authorization)
	}
	return b.Server
}

func (t *transit) Reroute(cause error) (weburl.Server, bool) {
	failed := t.backend
	if !errors.Is(cause, core.ErrQueueFull) {
		failed.failed()
	}
	if t.tried == nil {
		t.tried = map[*backend]bool{}
	}
	t.tried[failed] = true
	next := t.To.pick(t.tried)
	if next == nil {
		return weburl.Server{}, false
	}
	t.report(failed, cause)
	return t.aim(next), true
}

func (t *transit) Inform(head *http1.ResponseHead) {
	// The server says 100 itself, when the body is first asked for.
	if head.Status != 100 {
		fields := head.Header.EndToEnd()
		_ = t.Writer.Inform(head.Status, &fields)
	}
}

func (t *transit) Answer(response *http1.Response, err error) {
	switch {
	case err != nil:
		t.fail(err)
	case response.Status == 101:
		t.switchProtocols(response)
	case t.wouldPassForSwitch(response.Status):
		t.fail(errNotSwitched)
	default:
		if response.ContentLength < 0 && hasType(&response.Header, "text/event-stream") {
			t.Writer.OnShutdown(t.cutAfterGrace)
		}
		_ = t.Writer.Relay(t.passHead(&response.ResponseHead), response.Body)
	}
}

func (t *transit) Respond(head *http1.ResponseHead, body []byte) {
	if t.wouldPassForSwitch(head.Status) {
		t.fail(errNotSwitched)
		return
	}
	_ = t.Writer.Respond(t.passHead(head), body)
}

// passHead gives the writer the fields of the backend's answer, and returns its status.
func (t *transit) passHead(response *http1.ResponseHead) (status int) {
	t.backend.answered()
	header := t.Writer.Header()
	if t.OnAnswer == nil {
		hooks.MoveEndToEnd(header, &response.Header)
		header.Add("Via", via(response.Version))
		return response.Status
	}
	answer := *response
	answer.Header = response.Header.EndToEnd()
	answer.Header.Add("Via", via(response.Version))
	t.guard(func() { t.OnAnswer(&answer) })
	for name, value := range answer.Header.All() {
		header.Add(name, value)
	}
	return answer.Status
}

// cutAfterGrace ends an event stream that would hold a shutdown up. It is cut, not ended, since
// the backend had more to say. A browser then connects again.
func (t *transit) cutAfterGrace() {
	_, _ = t.Request.Channel().Schedule(drainGrace, func() { t.Writer.Abort(core.ErrShutdown) }) // only a closed channel refuses
}

func (t *transit) fail(err error) {
	if !errors.Is(err, gateway.ErrClientLeft) {
		t.report(t.backend, err)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, core.ErrStalled) {
		_ = t.Writer.RespondText(504, "The server behind this gateway did not answer in time.\n")
	} else {
		_ = t.Writer.RespondText(502, "The server behind this gateway gave no valid answer.\n")
	}
}

func (t *transit) report(b *backend, err error) {
	t.Request.Channel().Loop().Group().Logger().Warn("reverseproxy: a backend gave no answer", "backend", b.Address, "error", err)
}

// guard runs a callback of the program's, whose panic costs only this request.
func (t *transit) guard(callback func()) {
	defer func() {
		if value := recover(); value != nil {
			t.Writer.Abort(&core.PanicError{Value: value, Stack: debug.Stack()})
		}
	}()
	callback()
}
