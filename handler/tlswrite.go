// This file owns the outbound half of a TLS session: encrypting records, and close_notify.

package handler

import (
	"fmt"
	"net"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/corehook"
)

const (
	// maxSeal is how much is encrypted before it is passed on.
	maxSeal = 4 * maxPlaintext
	// sealRoom covers the headers and tags that encrypting usually adds to maxSeal bytes.
	sealRoom = 256
)

var errTLSEnded = fmt.Errorf("gyre: the TLS output has ended: %w", net.ErrClosed)

func (s *session) OnWrite(c *core.Context, msg any) error {
	if s.sentNotify || s.stopped {
		return errTLSEnded
	}
	switch m := msg.(type) {
	case *core.Buffer:
		if shared := m.Shared(); shared != nil {
			s.writeShared(c, shared)
		} else {
			s.write(c, m.Bytes())
		}
		return nil
	case core.FileRegion:
		return s.writeFile(c, m)
	}
	return fmt.Errorf("gyre: no handler behind TLS encodes a message of type %T", msg)
}

// write gathers small writes into one record.
func (s *session) write(c *core.Context, p []byte) {
	if s.pending.Len() > 0 {
		n := min(len(p), maxPlaintext-s.pending.Len())
		s.gather(p[:n])
		p = p[n:]
		if s.pending.Len() == maxPlaintext {
			s.OnFlush(c)
		}
	}
	for len(p) >= maxPlaintext && !s.stopped {
		n := min(len(p), maxSeal)
		s.seal(c, p[:n])
		s.emit(c)
		p = p[n:]
	}
	if len(p) > 0 && !s.stopped {
		s.gather(p)
	}
}

func (s *session) gather(p []byte) {
	s.pending.Reserve(len(p))
	s.pending.Append(p)
}

func (s *session) OnFlush(c *core.Context) {
	if pending := s.pending.Take(); pending.Len() > 0 {
		s.seal(c, pending.Bytes())
		pending.Reset()
	}
	s.emit(c)
}

// seal encrypts plaintext, and adds the records to the wire's output.
func (s *session) seal(c *core.Context, plaintext []byte) {
	s.wire.out.Reserve(len(plaintext) + sealRoom)
	if _, err := s.conn.Write(plaintext); err != nil && !s.stopped {
		s.abort(c, fmt.Errorf("gyre: writing TLS: %w", err))
	}
}

// abort ends the channel when output has been lost, so that no future succeeds for it.
func (s *session) abort(c *core.Context, cause error) {
	c.Channel().Abort(cause)
	s.stop(cause)
}

// emit passes the wire's output on. Only outbound callbacks such as OnWrite may call
// it. Anywhere else core would first run the writes that other goroutines have
// queued, and their records would overtake these.
func (s *session) emit(c *core.Context) {
	if !s.ownsWire || s.wire.out.Len() == 0 {
		return
	}
	out := s.wire.out.Take()
	if !s.sentNotify {
		c.WriteBytes(out.Bytes())
	}
	out.Reset()
}

// sendOutput has the wire's output sent from outside an outbound callback, by way of OnFlush.
func (s *session) sendOutput(c *core.Context) {
	if s.ownsWire && s.wire.out.Len() > 0 {
		c.Channel().Flush()
	}
}

func (s *session) OnCloseWrite(c *core.Context) { s.endOutput(c, c.CloseWrite) }

func (s *session) OnClose(c *core.Context) {
	// The close may wait here. The pause keeps a later decoder from emitting the
	// frames that it holds meanwhile.
	c.SetPaused(true)
	s.endOutput(c, func() { s.awaitNotify(c) })
}

// endOutput sends close_notify behind every write that has been accepted, and
// then calls next.
func (s *session) endOutput(c *core.Context, next func()) {
	c.EndWrites()
	if t := s.transfer; t != nil { // The transfer may have been started by one of those writes.
		t.closes = append(t.closes, func() { s.endOutput(c, next) })
		return
	}
	s.OnFlush(c)
	// A channel that has failed may have lost a write, so its end must not look clean.
	if !s.sentNotify && !s.stopped && c.Channel().Err() == nil {
		if written, _ := c.Progress(); s.inputEnded && c.Channel().Backlog() == 0 && c.Delivered() == written {
			// A peer that has sent its close_notify need not wait for ours, and may answer it with a reset.
			corehook.Of(c.Channel()).ExcuseReset()
		}
		_ = s.conn.CloseWrite() // The wire takes whatever it is given.
		s.emit(c)
	}
	s.sentNotify = true
	next()
}

// awaitNotify passes a close on, once the peer has answered it if that is wanted.
func (s *session) awaitNotify(c *core.Context) {
	wait := s.settings.closeWait
	if wait == 0 || s.inputEnded {
		c.Close()
		return
	}
	c.KeepReading() // Reading goes on until the channel closes.
	s.closing = true
	c.NewOutputTimeout(c.Close).Reset(wait)
	if !s.decrypting {
		s.proceed(c)
	}
}
