package handler

import (
	"errors"
	"fmt"
	"io"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/bytepool"
)

const (
	// maxSeal is how much is encrypted before it is passed on.
	maxSeal = 4 * maxPlaintext
	// sealRoom covers what encrypting usually adds to that much.
	sealRoom = 256
)

func (s *session) OnWrite(c *core.Context, msg any) error {
	if s.sentNotify || s.stopped {
		return nil // dropped like any write to a closing channel, and its future fails
	}
	switch m := msg.(type) {
	case *core.Buffer:
		s.write(c, m.Bytes())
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
		if p = p[n:]; s.pending.Len() == maxPlaintext {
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

// seal adds records to the wire's output.
func (s *session) seal(c *core.Context, plaintext []byte) {
	s.wire.out.Reserve(len(plaintext) + sealRoom)
	if _, err := s.conn.Write(plaintext); err != nil && !s.stopped {
		s.emit(c) // an alert, perhaps
		cause := fmt.Errorf("gyre: writing TLS: %w", err)
		c.Fail(cause)
		s.stop(cause)
	}
}

// emit passes the wire's output on. It is only for outbound events: elsewhere a
// write first runs those that other goroutines have queued, and their records
// would overtake these.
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

// sendOutput is emit for everywhere else.
func (s *session) sendOutput(c *core.Context) {
	if s.ownsWire && s.wire.out.Len() > 0 {
		c.Channel().Flush()
	}
}

func (s *session) OnCloseWrite(c *core.Context) {
	s.sendNotify(c)
	c.CloseWrite()
}

func (s *session) OnClose(c *core.Context) {
	s.sendNotify(c)
	wait := s.settings.closeWait
	if wait == 0 || s.inputEnded {
		c.Close()
		return
	}
	// Both last until the channel closes, which fails the writes that came late.
	c.PauseWrites()
	c.KeepReading()
	s.closing = true
	if _, err := c.Channel().Schedule(wait, c.Close); err != nil {
		c.Close()
	} else if !s.decrypting {
		s.proceed(c)
	}
}

func (s *session) sendNotify(c *core.Context) {
	if !s.sentNotify && !s.stopped {
		_ = s.conn.CloseWrite() // the wire takes whatever it is given
		s.emit(c)
		s.sentNotify = true
	}
}

// writeFile holds back what follows the region, its own future included, until
// the last piece is in the kernel.
func (s *session) writeFile(c *core.Context, region core.FileRegion) error {
	if err := region.Validate(); err != nil || region.Length == 0 {
		return err
	}
	s.OnFlush(c)
	s.copyFile(c, region, c.PauseWrites())
	return nil
}

// copyFile has one piece on its way at a time. It cannot go by writability,
// since the writes that wait behind it count too.
func (s *session) copyFile(c *core.Context, region core.FileRegion, resumeWrites func()) {
	ch := c.Channel()
	scratch := bytepool.Get(maxSeal)
	defer scratch.Release()
	piece := scratch.Data[:min(region.Length, maxSeal)]
	if n, err := region.File.ReadAt(piece, region.Offset); n < len(piece) {
		if errors.Is(err, io.EOF) {
			err = fmt.Errorf("%q shrank while it was being sent: %w", region.File.Name(), io.ErrUnexpectedEOF)
		}
		cause := fmt.Errorf("gyre: sending a file under TLS: %w", err)
		s.stop(cause)
		ch.Abort(cause)
		return
	}
	region.Offset += int64(len(piece))
	region.Length -= int64(len(piece))
	s.seal(c, piece)
	// No record can overtake these, as writes are paused.
	out := s.wire.out.Take()
	defer out.Reset()
	c.Send(out.Bytes()).OnComplete(func(_ struct{}, err error) {
		switch {
		case !ch.Active() || s.stopped:
		case err != nil:
			s.fail(c, err)
		case region.Length > 0:
			s.copyFile(c, region, resumeWrites)
		default:
			resumeWrites()
		}
	})
}
