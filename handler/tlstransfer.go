// This file owns output that a TLS session encrypts only as the peer takes it: a
// file, or a broadcast that many channels share.

package handler

import (
	"errors"
	"fmt"
	"io"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/bytepool"
)

// minKeptShared is the size below which a broadcast is encrypted at once. Keeping a
// smaller one by reference would take more memory than a copy.
const minKeptShared = 256

// A transfer is the part of one message that is not yet encrypted. The session pauses
// writes until the transfer ends, so later writes wait, and so does the message's future.
type transfer struct {
	file         core.FileRegion
	shared       []byte
	uncount      func(bytes int) // takes shared bytes off the backlog
	resumeWrites func()
	closes       []func() // those that arrived while it was under way
}

func (t *transfer) left() int64 { return t.file.Length + int64(len(t.shared)) }

// unsealed returns how many bytes of a channel's transfer have yet to be encrypted.
// Only the channel's loop may call it.
func unsealed(ch *core.Channel) int64 {
	if s, ok := sessionKey.Get(ch); ok && s.transfer != nil {
		return s.transfer.left()
	}
	return 0
}

func (s *session) writeFile(c *core.Context, region core.FileRegion) error {
	if err := region.Validate(); err != nil || region.Length == 0 {
		return err
	}
	s.OnFlush(c)
	s.transfer = &transfer{file: region, resumeWrites: c.PauseWrites()}
	s.sendPiece(c)
	return nil
}

// writeShared encrypts records for as long as the kernel takes them, and keeps
// the rest by reference.
func (s *session) writeShared(c *core.Context, shared *core.Shared) {
	rest := shared.Bytes()
	if len(rest) < minKeptShared {
		s.write(c, rest)
		return
	}
	for len(rest) > 0 && !s.stopped && !kernelIsFull(c, len(rest)) {
		n := min(len(rest), maxPlaintext)
		s.write(c, rest[:n])
		rest = rest[n:]
	}
	if len(rest) == 0 || s.stopped {
		return
	}
	s.OnFlush(c)
	t := &transfer{shared: rest, resumeWrites: c.PauseWrites()}
	s.transfer, t.uncount = t, c.CountShared(shared, len(rest))
	s.sendThenContinue(c) // Nothing is encrypted until the peer has taken what waits.
}

// kernelIsFull reports whether size more bytes would have to wait in the send
// queue. It does not ask the kernel while the two together fit in one record.
func kernelIsFull(c *core.Context, size int) bool {
	if written, sent := c.Progress(); written == sent || written-sent+int64(size) <= maxPlaintext {
		return false
	}
	c.Flush()
	written, sent := c.Progress()
	return sent < written
}

// sendPiece encrypts the next piece of the transfer, once the kernel has the last.
// It cannot wait for the channel to be writable instead, since the paused writes
// count towards the watermarks and might keep it unwritable for ever.
func (s *session) sendPiece(c *core.Context) {
	if t := s.transfer; len(t.shared) > 0 {
		piece := t.shared[:min(len(t.shared), maxPlaintext)]
		t.shared = t.shared[len(piece):]
		t.uncount(len(piece))
		s.seal(c, piece)
	} else if err := s.sealFromFile(c, &t.file); err != nil {
		s.abort(c, fmt.Errorf("gyre: sending a file under TLS: %w", err))
	}
	if !s.stopped {
		s.sendThenContinue(c)
	}
}

func (s *session) sealFromFile(c *core.Context, region *core.FileRegion) error {
	scratch := bytepool.Get(maxSeal)
	defer scratch.Release()
	piece := scratch.Data[:min(region.Length, maxSeal)]
	if n, err := region.File.ReadAt(piece, region.Offset); n < len(piece) {
		if errors.Is(err, io.EOF) {
			return fmt.Errorf("%q shrank while it was being sent: %w", region.File.Name(), io.ErrUnexpectedEOF)
		}
		return err
	}
	region.Offset += int64(len(piece))
	region.Length -= int64(len(piece))
	s.seal(c, piece)
	return nil
}

// sendThenContinue sends the wire's output, if there is any, and goes on with the
// transfer once the kernel has everything. No record can overtake this output,
// as writes are paused.
func (s *session) sendThenContinue(c *core.Context) {
	out := s.wire.out.Take()
	defer out.Reset()
	c.Send(out.Bytes()).OnComplete(func(_ struct{}, err error) {
		switch {
		case !c.Channel().Active() || s.stopped:
		case err != nil:
			s.fail(c, err)
		case s.transfer.left() > 0:
			s.sendPiece(c)
		default:
			s.finishTransfer(c)
		}
	})
}

func (s *session) finishTransfer(c *core.Context) {
	t := s.transfer
	s.transfer = nil
	t.resumeWrites()
	for _, closeNow := range t.closes {
		core.Post(c.Loop(), closeNow) // It runs after the task in which core passes on the paused writes.
	}
}

// dropTransfer does not resume writes, so those that wait fail as the channel closes.
func (s *session) dropTransfer() {
	if t := s.transfer; t != nil && len(t.shared) > 0 {
		t.uncount(len(t.shared))
	}
	s.transfer = nil
}
