package core

// This file owns child channels, which have no socket: their bytes travel inside another
// channel's, as the streams of HTTP/2 do. A child is an ordinary channel whose endpoint is
// a Carrier, so the other parts know next to nothing of it. family.go is the parent's side.

import (
	"errors"
	"fmt"
	"net"
	"syscall"

	"github.com/gyre/gyre/internal/linkedlist"
)

// childPiece is the most that a carrier is offered at once, and so a child's share while
// others wait.
const childPiece = 16 << 10

var errNoMoreCredit = fmt.Errorf("the peer ended the connection while the stream waited to send: %w", syscall.EPIPE)

// A Carrier is a multiplexer's end of one child channel. It turns the child's output into
// writes on the parent.
//
// Its methods are called on the loop, perhaps during a call of [Child], but not before
// [Context.OpenChild] has returned. A panic in one closes the parent.
type Carrier interface {
	// Send offers lent bytes, and returns how many the carrier took. If that is not all, it
	// calls [Child.Resume] once it has room. Send is called only while the parent is writable,
	// and children that have to wait for that take turns. It must not write to the child, or
	// deliver to it.
	Send(p []byte) (n int)
	// Consumed reports that the child has taken n more of the bytes that were delivered, so
	// that the peer may be allowed to send more. It is put off while the child is paused.
	Consumed(n int)
	// CloseWrite reports that the output has ended, and that all of it was sent.
	CloseWrite()
	// Close reports that the child has closed, and is the last call. A nil cause follows
	// CloseWrite. The input may not have ended then, as at a shutdown: a protocol with windows
	// must tell the peer to stop, or its writer waits for credit that never comes. With any
	// other cause the peer must be told that the stream was cut.
	Close(cause error)
}

// A Child is how a multiplexer reports to a child channel. Only the loop may call its
// methods. They do nothing once the child has closed.
type Child struct {
	ch      Channel
	parent  *Channel
	family  *family
	carrier Carrier // nil until OpenChild returns

	amongChildren, inLine linkedlist.Node[*Child]

	uncredited  int   // bytes that were delivered, and have not been reported to Consumed
	lastBytesAt int64 // how far the parent must deliver for the peer to have all that was sent, or zero
	sending     bool  // the carrier is in Send
	reading     bool
	sentFIN     bool
	waitsTurn   bool // inLine is in the family's line
}

// OpenChild opens a channel without a socket, whose bytes carrier moves. The child is on
// this channel's loop, and is active when OpenChild returns. It starts with this channel's
// limits, which options change as in [Channel.Configure]. It has this channel's addresses and
// attributes, unless it is given its own. Its memory counts towards the group's budgets, but
// it is not in [Stats]. Its futures complete when carrier has taken their bytes.
//
// Either end of a connection may open children; a goroutine does so through [Submit]. Nothing
// limits their number, so a protocol must limit those that its peer opens. After an error, the
// initializer's included, carrier is never called.
//
// A Close of this channel, once it has passed this handler, closes the children and waits for
// them. So does a close that the peer's FIN or a shutdown causes, which also waits for their
// holds. If this channel fails they fail too. Once an EOF has reached its tail, the peer can
// send neither data nor credit, so a child fails if its input is unfinished or its carrier takes
// nothing. A multiplexer that knows better keeps the EOF in its OnEOF.
func (c *Context) OpenChild(carrier Carrier, initialize Initializer, options ...ChannelOption) (*Child, error) {
	c.mustBeOnLoop("OpenChild")
	parent, l := c.ch, c.ch.loop
	config, err := parent.config().withLimits("OpenChild", options)
	switch {
	case err != nil:
		return nil, err
	case carrier == nil:
		return nil, errors.New("gyre: OpenChild: the carrier is nil")
	case parent.datagrams():
		return nil, fmt.Errorf("gyre: OpenChild takes a stream, not a datagram channel: %w", errors.ErrUnsupported)
	case !parent.life.live() || parent.family().closing():
		return nil, closedError(parent.Err())
	}
	k := &Child{parent: parent}
	ch := &k.ch
	ch.setUp(l, config)
	ch.endpoint = (*childEndpoint)(k)
	if err := l.roster.add(ch); err != nil {
		return nil, err
	}
	k.family = parent.adopt(c, k)
	if parent.pipeline.toldShutdown {
		ch.pipeline.tellOfShutdown()
	}
	if err := ch.activate(initialize); err != nil {
		ch.Abort(err)
		return nil, err
	}
	k.carrier = carrier
	k.Resume()
	return k, nil
}

// parent returns the channel whose handler opened this one, or nil.
func (ch *Channel) parent() *Channel {
	if k := ch.child(); k != nil {
		return k.parent
	}
	return nil
}

func (ch *Channel) child() *Child {
	e, _ := ch.endpoint.(*childEndpoint)
	return (*Child)(e)
}

// Channel returns the child channel. Abort it when the peer resets its stream. Any goroutine
// may call Channel.
func (k *Child) Channel() *Channel { return &k.ch }

// DeliverBytes lends p to the child's handlers. A paused child keeps a copy, which counts
// towards [WithInputBudget], so the protocol should let the peer send only a window beyond
// what [Carrier.Consumed] has reported.
func (k *Child) DeliverBytes(p []byte) {
	ch := &k.ch
	ch.mustBeOnLoop("Child.DeliverBytes")
	if len(p) == 0 || !ch.Active() || ch.in.socketEnded() {
		return
	}
	k.uncredited += len(p)
	ch.service.notify(ch)
	ch.in.take(ch, nil, p)
	k.credit()
}

// EndInput ends the child's input, behind what has been delivered: with [io.EOF] for a stream
// that is whole, and otherwise with an error that fails the child.
func (k *Child) EndInput(err error) {
	k.ch.mustBeOnLoop("Child.EndInput")
	k.ch.in.readFailed(&k.ch, err)
}

// Resume has the child's output offered again, after [Carrier.Send] has not taken all of it.
func (k *Child) Resume() {
	k.ch.mustBeOnLoop("Child.Resume")
	if k.ch.sender.blocked() && !k.waitsTurn {
		k.ch.sender.noteSent(&k.ch, 0, nil)
	}
}

// waitsOnParent reports whether the child's output may be held up in the parent.
func (k *Child) waitsOnParent() bool { return k.waitsTurn || k.lastBytesAt != 0 }

// unlocated is the value of lastBytesAt until a probe finds a position that they lie before.
// That is not known as they are sent, since the parent's handlers may buffer them.
const unlocated = -1

// locateLastBytes is called by a probe. It forgets the last bytes once the parent's peer has them.
func (k *Child) locateLastBytes() {
	parent := k.parent
	if k.lastBytesAt == unlocated && !parent.out.holdsOutput() {
		k.lastBytesAt, _ = parent.sender.positions(parent)
	}
	if delivered, _ := parent.sender.delivered(parent); k.lastBytesAt > 0 && delivered >= k.lastBytesAt {
		k.lastBytesAt = 0
	}
}

// takeTurn offers one piece of the output. The child has just left the line.
func (k *Child) takeTurn() {
	k.waitsTurn = false
	k.Resume()
	k.ch.sender.transmit(&k.ch, 1)
}

func (k *Child) credit() {
	if n := k.uncredited; n > 0 && k.reading && k.ch.Active() {
		k.uncredited = 0
		defer k.parent.containPanic()
		k.carrier.Consumed(n)
	}
}

// offer gives the carrier pieces of chunks until it takes no more, or the child must wait for
// its turn. While others wait, only the first piece is offered.
func (k *Child) offer(chunks [][]byte) (n int, mustQueue bool, _ error) {
	if k.sending { // The carrier has flushed its own child, whose bytes must not be offered twice.
		return 0, false, nil
	}
	k.sending = true
	defer func() { k.sending = false }()
	defer k.parent.containPanic()
	for _, p := range chunks {
		for len(p) > 0 {
			switch {
			case k.carrier == nil || !k.ch.Active():
				return n, false, nil
			case !k.parent.life.takesNewWrites():
				return n, false, closedError(k.parent.Err())
			case k.parent.meter.unwritable() || n > 0 && k.family.hasLine():
				return n, true, nil
			}
			size := min(len(p), childPiece)
			taken := min(max(k.carrier.Send(p[:size:size]), 0), size)
			n, p = n+taken, p[taken:]
			if taken > 0 {
				k.lastBytesAt = unlocated
			}
			if taken < size && !k.parent.in.finished() {
				return n, false, nil
			}
			if taken == 0 {
				return n, false, errNoMoreCredit
			}
		}
	}
	return n, false, nil
}

// depart tells the carrier of the child's end, after its handlers have heard of it.
func (k *Child) depart(cause error) {
	k.family.remove(k)
	if k.carrier == nil {
		return
	}
	defer k.parent.containPanic()
	if cause == nil {
		k.sendFIN()
	}
	k.carrier.Close(cause)
}

func (k *Child) sendFIN() {
	if !k.sentFIN {
		k.sentFIN = true
		k.carrier.CloseWrite()
	}
}

// childEndpoint implements [Endpoint], without adding those methods to Child.
type childEndpoint Child

func (e *childEndpoint) LocalAddr() net.Addr  { return e.parent.LocalAddr() }
func (e *childEndpoint) RemoteAddr() net.Addr { return e.parent.RemoteAddr() }

func (e *childEndpoint) SetReading(on bool) {
	e.reading = on
	(*Child)(e).credit()
}

func (e *childEndpoint) TrySend(p []byte) (int, error) {
	n, _, err := (*Child)(e).offer([][]byte{p})
	return n, err
}

func (e *childEndpoint) Send(chunks [][]byte) (int, error) {
	n, mustQueue, err := (*Child)(e).offer(chunks)
	if mustQueue {
		e.waitsTurn = true
		e.family.joinLine((*Child)(e))
	}
	return n, err
}

func (e *childEndpoint) CloseWrite() error {
	defer e.parent.containPanic()
	(*Child)(e).sendFIN()
	return nil
}

// Close leaves the carrier to depart, which runs when no handler of the child does.
func (e *childEndpoint) Close(bool) error { return nil }
