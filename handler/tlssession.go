// This file owns the TLS handler of one channel: its life, and its inbound half.

package handler

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/bytepool"
	"github.com/gyre/gyre/internal/bytequeue"
)

const (
	// maxHeldInput is reached only if another handler has the socket read in
	// spite of a pause.
	maxHeldInput = 4 << 20
	// maxUnreadReplies bounds the answers to key updates that can pile up for a
	// peer that does not read, on a channel with no read limit.
	maxUnreadReplies = 256 << 10
)

var (
	errTLSRemoved    = errors.New("gyre: the TLS handler was removed from an open channel")
	errHeldInput     = fmt.Errorf("gyre: over %d bytes of TLS input arrived during a pause", maxHeldInput)
	errUnreadReplies = errors.New("gyre: the TLS peer asks for key updates and does not read the answers")
)

// session is the TLS handler of one channel. Every idle channel pays for it, so what only
// a handshake or a transfer needs is kept there.
type session struct {
	owner    codec.Owner
	settings *TLS
	conn     *tls.Conn
	wire     wire
	// outcome is nil once the handshake has succeeded, as the tls.Conn then has the state.
	outcome       atomic.Pointer[core.Future[tls.ConnectionState]]
	handshake     *handshake      // nil once it has ended, either way
	held          bytequeue.Queue // ciphertext that waits for a turn or a resume
	pending       bytequeue.Queue // plaintext that waits to fill a record
	transfer      *transfer       // a file or broadcast that is being encrypted in pieces
	replies       int             // bytes of answers to key updates, since the backlog was last empty
	handshakeCost int             // what the tls.Conn keeps of an unusually large handshake
	counted       int             // what the input budget has been told

	ownsWire   bool // the loop has the wire, and not the handshake's goroutine
	decrypting bool
	heardFIN   bool
	inputEnded bool
	sentNotify bool
	closing    bool // Close waits for the peer's close_notify
	stopped    bool // nothing more can be written either
}

func (s *session) OnAdded(c *core.Context) {
	if s.owner.Claim(c, "a TLS handler") {
		s.wire.ch = c.Channel()
		s.handshake.prepare(s, c)
		sessionKey.Set(c.Channel(), s)
	}
}

func (s *session) OnActive(*core.Context) {
	if s.handshake != nil {
		s.handshake.begin()
	}
}

func (s *session) OnRemoved(c *core.Context) {
	if s.owner.Context() != c {
		return
	}
	if ch := c.Channel(); ch.Active() {
		ch.Abort(errTLSRemoved) // Otherwise waiting writes would go out unencrypted.
	}
	s.stop(closeCause(c.Channel()))
}

// fail closes the channel when the tls.Conn is of no more use. What has been
// encrypted is still sent, and so is the alert that the tls.Conn may have added.
func (s *session) fail(c *core.Context, cause error) {
	s.stop(cause)
	c.EndWrites()
	c.Channel().Flush()
	c.Fail(cause)
}

// failInput closes the channel for a fault that leaves the output sound, so that
// OnError can still write.
func (s *session) failInput(c *core.Context, cause error) {
	if s.handshake != nil {
		s.fail(c, cause)
		return
	}
	s.inputEnded = true
	s.held.Reset()
	c.Fail(cause)
}

func (s *session) stop(cause error) {
	s.stopped, s.inputEnded = true, true
	if s.handshake != nil {
		s.handshake.end(cause)
	}
	s.held.Reset()
	s.pending.Reset()
	s.dropTransfer()
	s.countInput(false)
}

// countInput tells the input budget what the session and its tls.Conn hold.
func (s *session) countInput(progressed bool) {
	holds := 0
	switch {
	case s.inputEnded:
	case s.handshake != nil:
		holds = s.held.Cap() + max(s.handshake.given, s.handshakeCost)
	default:
		holds = s.held.Cap() + s.wire.kept() + s.handshakeCost
	}
	if progressed && s.counted > 0 {
		s.wire.ch.CountInput(-s.counted) // The budget takes a decrease for progress.
		s.counted = 0
	}
	if holds != s.counted {
		s.wire.ch.CountInput(holds - s.counted)
		s.counted = holds
	}
}

func (s *session) OnRead(c *core.Context, msg any) {
	in, ok := msg.(*core.Buffer)
	switch {
	case s.inputEnded:
	case !ok:
		s.fail(c, fmt.Errorf("gyre: TLS reads a stream's bytes, not %T", msg))
	case s.handshake == nil && s.held.Len() == 0:
		rest := s.decrypt(c, in.Bytes())
		s.held.Append(rest)
	case s.held.Len() > maxHeldInput:
		s.failInput(c, errHeldInput)
	default:
		s.held.Append(in.Bytes())
		s.proceed(c)
	}
	s.countInput(false)
}

func (s *session) OnEOF(c *core.Context) {
	s.heardFIN = true
	s.proceed(c)
}

func (s *session) OnResume(c *core.Context) {
	if s.handshake == nil {
		s.proceed(c)
	}
}

// proceed gives the held input to the handshake or decrypts it. Once none is left,
// it deals with the peer's FIN.
func (s *session) proceed(c *core.Context) {
	if s.handshake != nil {
		s.handshake.advance()
		return
	}
	if held := s.held.Take(); held.Len() > 0 {
		held.Discard(held.Len() - len(s.decrypt(c, held.Bytes())))
		held.Trim()
		s.held = held
		s.countInput(false)
	}
	switch {
	case !s.heardFIN || s.inputEnded || s.held.Len() > 0 || s.mustWait(c):
	case s.closing || s.wire.position == 0 && s.acceptsBareFIN(c):
		s.endInput(c)
	default:
		s.failInput(c, ErrTLSTruncated)
	}
}

// acceptsBareFIN reports whether the settings or a later handler take a FIN for the end.
func (s *session) acceptsBareFIN(c *core.Context) bool {
	if s.settings.bareFIN {
		return true
	}
	s.inputEnded = true // A handler may close the channel during the event, which must not raise it again.
	var event TLSBareFIN
	c.FireEvent(&event)
	return event.accepted
}

func (s *session) mustWait(c *core.Context) bool { return c.Channel().Paused() && !s.closing }

// decrypt passes records on until the channel is paused, and returns the rest.
// Part of a record is left with the tls.Conn.
func (s *session) decrypt(c *core.Context, ciphertext []byte) (rest []byte) {
	scratch := bytepool.Get(maxPlaintext)
	plaintext := scratch.Data[:maxPlaintext]
	s.wire.in, s.decrypting = ciphertext, true
	progressed := false
	for len(s.wire.in) > 0 && !s.inputEnded && !s.mustWait(c) {
		n, err := s.conn.Read(plaintext)
		if s.wire.out.Len() > 0 && (err == nil || err == errStarved) {
			s.sendReply(c)
		}
		if n > 0 {
			s.wire.undigested, progressed = 0, true
			if !s.closing {
				c.FireBytes(plaintext[:n])
			}
		}
		switch err {
		case nil, errStarved:
		case io.EOF:
			s.endInput(c)
		default:
			s.fail(c, fmt.Errorf("gyre: reading TLS: %w", err))
		}
	}
	rest, s.wire.in, s.decrypting = s.wire.in, nil, false
	scratch.Release()
	s.countInput(progressed)
	if s.inputEnded {
		return nil
	}
	return rest
}

// sendReply sends what the tls.Conn wrote while reading, which answers a key update.
func (s *session) sendReply(c *core.Context) {
	if c.Channel().Backlog() == 0 {
		s.replies = 0
	}
	s.replies += s.wire.out.Len()
	if s.replies > maxUnreadReplies {
		s.fail(c, errUnreadReplies)
	} else {
		s.sendOutput(c)
	}
}

func (s *session) endInput(c *core.Context) {
	s.inputEnded = true
	if s.closing {
		c.Close()
	} else {
		c.FireEOF()
	}
}
