package websocket

// This file owns the client's half of the opening handshake.

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/core"
)

// maxRefusalBody is how much of a refusal's body is kept.
const maxRefusalBody = 4 << 10

// A RefusedError is a server's answer to a handshake, if that is not 101. It
// matches [ErrHandshake].
type RefusedError struct {
	// Response has the status, and fields such as Location or Retry-After.
	Response *http1.ResponseHead
	// Body is the start of the answer's body, up to 4 KiB.
	Body []byte

	_ struct{} // so that fields can be added
}

// Error quotes the start of the body.
func (e *RefusedError) Error() string {
	return fmt.Sprintf("%v: the server answered %d %.200q", ErrHandshake, e.Response.Status, strings.TrimSpace(string(e.Body)))
}

// Unwrap returns [ErrHandshake].
func (e *RefusedError) Unwrap() error { return ErrHandshake }

// An opener is the last handler of a dialled channel, until the server has answered.
type opener struct {
	*dialing
	initialize core.Initializer
	complete   func(*core.Channel, error)
	key        string
	refusal    *RefusedError
	timer      *core.Timeout
	unwatch    func() bool // stops watching the context, and reports false if that is too late
}

func (o *opener) begin(ctx context.Context, ch *core.Channel) {
	o.unwatch = context.AfterFunc(ctx, func() { ch.Abort(fmt.Errorf("%w: %w", ErrHandshake, context.Cause(ctx))) })
	handlers := []core.Handler{http1.ClientCodec(), o}
	if o.secure != nil {
		secure := o.secure.Client(o.address)
		secure.(interface{ OfferProtocols(...string) }).OfferProtocols("http/1.1")
		handlers = slices.Insert(handlers, 0, secure)
	}
	if err := ch.Pipeline().Add(handlers...); err != nil {
		o.giveUp(ch, err)
	}
}

func (o *opener) OnActive(c *core.Context) {
	o.timer = c.NewInputTimeout(func() {
		o.giveUp(c.Channel(), fmt.Errorf("%w: no answer to the handshake in %v", ErrTimeout, o.timeout))
	})
	o.timer.Reset(o.timeout)

	var nonce [nonceSize]byte
	_, _ = rand.Read(nonce[:]) // it never fails
	o.key = base64.StdEncoding.EncodeToString(nonce[:])
	header := &o.request.Header
	askForUpgrade(header)
	header.Set(keyField, o.key)
	if len(o.config.subprotocols) > 0 {
		header.Set(subprotocolField, strings.Join(o.config.subprotocols, ", "))
	}
	if o.config.deflate {
		header.Set(extensionsField, clientOffer(o.config.takeover).String())
	}
	c.Write(&o.request)
	c.Write(&http1.End{})
}

func (o *opener) OnRead(c *core.Context, msg any) {
	switch m := msg.(type) {
	case *http1.ResponseHead:
		if m.Status == 101 {
			o.open(c, m)
		} else if m.Status >= 200 {
			o.refusal = &RefusedError{Response: m}
		}
	case *core.Buffer:
		if o.refusal == nil {
			return
		}
		o.refusal.Body = append(o.refusal.Body, m.Next(maxRefusalBody-len(o.refusal.Body))...)
		if m.Len() > 0 {
			o.giveUp(c.Channel(), o.refusal)
		}
	case *http1.End:
		if o.refusal != nil {
			o.giveUp(c.Channel(), o.refusal)
		}
	}
}

// open checks a 101 answer, and replaces the opener with the codec and the program's handlers.
func (o *opener) open(c *core.Context, answer *http1.ResponseHead) {
	ch := c.Channel()
	agreed, err := o.verify(&answer.Header)
	if err != nil {
		o.giveUp(ch, fmt.Errorf("%w: %w", ErrHandshake, err))
		return
	}
	if !o.unwatch() {
		return
	}
	o.timer.Stop()
	// The opener leaves only after the initializer, so that a panic there fails the dial.
	if err := agreed.install(ch, o.config, o.initialize); err != nil {
		o.giveUp(ch, err)
		return
	}
	c.Remove()
	c.FireEvent(answer)
	o.complete(ch, nil)
}

func (o *opener) verify(answer *http1.Header) (agreed agreement, err error) {
	agreed.subprotocol = listOf(answer, subprotocolField)
	agreed.terms, agreed.deflate, err = parseAgreement(listOf(answer, extensionsField))
	agreed.terms.client.noTakeover = agreed.terms.client.noTakeover || !o.config.takeover
	switch {
	case !strings.EqualFold(listOf(answer, "Upgrade"), "websocket") || !answer.HasToken("Connection", "upgrade"):
		err = fmt.Errorf("the server switched to %.80q, or left out Connection: Upgrade", listOf(answer, "Upgrade"))
	case listOf(answer, acceptField) != acceptFor(o.key):
		err = fmt.Errorf("%s does not match the key", acceptField)
	case agreed.subprotocol != "" && !slices.Contains(o.config.subprotocols, agreed.subprotocol):
		err = fmt.Errorf("the subprotocol %.80q was not offered", agreed.subprotocol)
	case agreed.deflate && !o.config.deflate:
		err = fmt.Errorf("%s was not offered", deflateName)
	}
	return agreed, err
}

func (o *opener) OnError(c *core.Context, err error) {
	if _, ok := errors.AsType[*http1.ProtocolError](err); ok {
		err = fmt.Errorf("%w: %w", ErrHandshake, err)
	}
	o.giveUp(c.Channel(), err)
}

func (o *opener) OnInactive(c *core.Context) {
	ch := c.Channel()
	o.giveUp(ch, cmp.Or(ch.Err(), fmt.Errorf("%w: the connection closed before an answer", ErrHandshake)))
}

// giveUp fails the dial. If the server has refused, it reports that refusal in place of
// an error that only cut the refusal's body short.
func (o *opener) giveUp(ch *core.Channel, err error) {
	if o.refusal != nil {
		err = o.refusal
	}
	o.unwatch()
	ch.Abort(err)
	o.complete(nil, err)
}
