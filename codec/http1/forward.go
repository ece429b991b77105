// This file owns what the client offers to the reverse proxy.

package http1

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/gyre/gyre/codec/http1/internal/gateway"
	"github.com/gyre/gyre/codec/internal/weburl"
	"github.com/gyre/gyre/core"
)

type party = gateway.Party[ResponseHead, Response]

func init() {
	gateway.Hooks = gateway.Calls[Client, Request, RequestHead, ResponseHead, Response, Header, Option]{
		Begin:        beginForward,
		MoveEndToEnd: moveEndToEnd,
	}
}

func beginForward(client *Client, r *Request, drop func([]byte) bool) gateway.Call[RequestHead, ResponseHead, Response, Option] {
	c := client.newCall(r.Channel().Loop())
	c.head.Method, c.head.Target = r.Method(), r.Target()
	c.head.Header.addEndToEnd(r.Header(), r.Header(), drop)
	if r.hasBody() && !r.connect { // what follows a CONNECT is for the tunnel
		body := r.Body()
		c.upload.source, c.head.ContentLength = body, forwardedLength(body.ContentLength(), r.Header())
	}
	c.from = r.x
	return (*forwarded)(c)
}

// moveEndToEnd takes over the memory of from if it can.
func moveEndToEnd(to, from *Header) {
	if to.Len() > 0 || from.connectionOptions() != nil { // a Body needs those, to filter its trailers
		to.addEndToEnd(from, from, nil)
		return
	}
	to.text, to.fields, to.owner = from.text, from.fields[:0], to
	for _, f := range from.fields {
		if !isHopByHop(from.name(&f)) {
			to.fields = append(to.fields, f)
		}
	}
	*from = Header{}
}

// forwardedLength leaves out the length of a body that trailers follow, as HTTP/2 allows, since
// HTTP/1.1 can carry them only behind chunks.
func forwardedLength(length int64, header *Header) int64 {
	if length > 0 && header.Has("Trailer") {
		return unknownLength
	}
	return length
}

// forwarded is a call as the proxy sees it.
type forwarded call

func (f *forwarded) Head() *RequestHead { return &f.head }

func (f *forwarded) Send(to weburl.Server, options []Option, quiet bool, proxy party) error {
	c, x := (*call)(f), f.from
	c.server, c.gateway = to, proxy
	if err := c.check(options); err != nil || x.reported {
		return err
	}
	if x.body != nil && !x.server.limits.MaxBodyChosen {
		x.body.liftLimit()
	}
	if quiet && x.more().period == x.server.limits.BodyTimeout {
		x.setTimeouts(0, -1)
	}
	x.follower = f
	c.recount()
	c.submit(context.Background())
	if x.left {
		f.clientLeft()
	}
	return nil
}

// leftTimeout is how long a backend may be silent once the client has closed its sending side.
// Nearly always that client has gone, but a few, such as netcat, still read.
const leftTimeout = time.Second

func (f *forwarded) clientLeft() {
	core.Post(f.loop, func() {
		f.limits, f.left = new(*f.limits), true
		f.limits.HeadTimeout, f.limits.BodyTimeout = leftTimeout, leftTimeout
		if f.carrier != nil {
			f.carrier.awaitServer()
			return
		}
		_, _ = f.loop.Schedule(leftTimeout, func() { // a loop that refuses is ending
			if f.stage == callUnsent {
				(*call)(f).fail(timedOut(504, "a connection"))
			}
		})
	})
}

func (f *forwarded) answerEnded() {
	if f.loop != f.home || f.stage != callEnded && f.lentHead == nil {
		(*call)(f).abort(ErrAnswered)
	}
}

// tell gives the proxy the outcome, unless the exchange has ended in another way.
func (f *forwarded) tell(response *Response, err error) {
	if f.from.reported {
		return
	}
	if f.from.left && errors.Is(err, os.ErrDeadlineExceeded) {
		err = fmt.Errorf("%w: %w", gateway.ErrClientLeft, err)
	}
	f.gateway.Answer(response, err)
}
