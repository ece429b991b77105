package core

// This file holds the sending functions of the stream form, which form.go lists. A stream's
// queue holds copied bytes, shared bytes and files.

import (
	"errors"
	"fmt"
	"io"
	"syscall"

	"github.com/gyre/gyre/internal/sendqueue"
)

const (
	// A write of directSendSize or more goes straight to the kernel if nothing is queued,
	// because copying it would cost more than a shared send saves.
	directSendSize = 8 << 10
	// Shared bytes below minSharedSize are copied, since a reference would take more memory.
	minSharedSize = 128
	// minSharedAtOnce replaces minSharedSize when the queue is about to be sent. The copy
	// is then freed at once, and one piece is cheaper to send than several.
	minSharedAtOnce = 1 << 10
)

func (s *sender) queueStreamMessage(ch *Channel, msg any) error {
	switch m := msg.(type) {
	case *Shared:
		s.queueShared(ch, m)
		return nil
	case FileRegion:
		return s.queueFile(ch, m)
	case *pipeLoad:
		s.queuePipe(ch, m)
		return nil
	}
	return errNotEncoded(msg)
}

func errNotEncoded(msg any) error {
	return fmt.Errorf("gyre: no handler encodes a message of type %T", msg)
}

// queuedFile is the part of a region that is still to be read.
type queuedFile struct{ FileRegion }

func (*queuedFile) Release() {}

func (s *sender) queueBytes(ch *Channel, parts [][]byte, size int) {
	queued := 0
	for _, part := range parts {
		if size -= len(part); len(part) >= directSendSize && size == 0 && s.queue.Empty() {
			part = part[s.sendDirectly(ch, part):]
		}
		if !ch.life.headOpen() {
			return // The direct send has failed.
		}
		s.queue.Append(&ch.loop.queues, part, size)
		queued += len(part)
	}
	ch.meter.add(ch, int64(queued))
}

func (s *sender) queueShared(ch *Channel, shared *Shared) {
	rest := shared.data
	if len(rest) >= directSendSize && s.queue.Empty() {
		rest = rest[s.sendDirectly(ch, rest):]
	}
	switch {
	case !ch.life.headOpen():
		return
	case len(rest) < minSharedSize || len(rest) < minSharedAtOnce && ch.service.sendsNext() && !s.blocked():
		s.queue.Append(&ch.loop.queues, rest, 0)
	default:
		s.queue.Refer(&ch.loop.queues, shared.hold(&ch.loop.group.output), rest, int64(len(rest)))
	}
	ch.meter.add(ch, int64(len(rest)))
}

func (s *sender) queueFile(ch *Channel, region FileRegion) error {
	if err := region.Validate(); err != nil || region.Length == 0 {
		return err
	}
	s.queue.Refer(&ch.loop.queues, &queuedFile{region}, nil, region.Length)
	ch.meter.add(ch, fileRegionSize)
	return nil
}

// trySend sends what the kernel takes at once, if the endpoint can do that.
func trySend(ch *Channel, p []byte) (int, error) {
	if endpoint, ok := ch.endpoint.(TrySender); ok {
		return endpoint.TrySend(p)
	}
	return 0, nil
}

// sendDirectly gives p to the kernel without copying it, and returns how much was taken.
// The queue must be empty.
func (s *sender) sendDirectly(ch *Channel, p []byte) int {
	n, err := trySend(ch, p)
	s.sentDirectly(ch, n, err)
	return n
}

func (s *sender) sentDirectly(ch *Channel, n int, err error) {
	s.queue.Bypass(n)
	ch.countWritten(n)
	if err != nil {
		ch.out.noteDropped(ch)
		writeFailed(ch, err)
	}
}

// sendAheadOfBatch sends with TrySend, and not through the loop's SendBatcher. After a
// gathered send the channel would have to wait for the completion, and until then could
// neither send more nor tell whether its peer is slow.
func (s *sender) sendAheadOfBatch(ch *Channel) {
	for e := s.queue.First(); e != nil && e.Data != nil; e = s.queue.First() {
		offered := len(e.Data)
		n, err := trySend(ch, e.Data)
		if s.streamSent(ch, n, err); n < offered {
			return
		}
	}
}

func (s *sender) offerStream(ch *Channel) (offered, n int, err error) {
	l := ch.loop
	if file, ok := s.queue.First().Item.(*queuedFile); ok {
		if endpoint, ok := ch.endpoint.(FileSender); ok && !s.more().copiesFiles {
			offered = int(min(file.Length, sendqueue.MaxOffer))
			n, err = endpoint.SendFile(file.File, file.Offset, offered)
			return offered, n, err
		}
		if err := s.loadFile(ch, file); err != nil {
			return 0, 0, err
		}
	}
	l.vector, offered = s.queue.Gather(l.vector[:0])
	vector, chunks := l.vector, l.vector
	if l.ephemeral {
		chunks, offered = s.endAtNextFuture(ch, chunks, offered)
	}
	l.vector = nil // A child's Send leads to its parent's, which needs a vector too.
	n, err = ch.endpoint.Send(chunks)
	clear(vector) // The vector would otherwise keep the buffers from being collected.
	l.vector = vector
	return offered, n, err
}

// endAtNextFuture cuts an offer off where the next future waits, if the endpoint's writes
// block. Such an endpoint reports only when all of an offer has gone, so the future would
// otherwise wait for later writes too.
func (s *sender) endAtNextFuture(ch *Channel, chunks [][]byte, size int) ([][]byte, int) {
	if _, neverBlocks := ch.endpoint.(TrySender); neverBlocks || s.rare == nil {
		return chunks, size
	}
	position, ok := s.rare.marks.After(s.queue.Sent())
	if !ok || position-s.queue.Sent() >= int64(size) {
		return chunks, size
	}
	size = int(position - s.queue.Sent())
	last, left := 0, size
	for ; len(chunks[last]) < left; last++ {
		left -= len(chunks[last])
	}
	chunks[last] = chunks[last][:left]
	return chunks[:last+1], size
}

// loadFile puts the file's next piece in memory, for a transport that cannot send files.
func (s *sender) loadFile(ch *Channel, file *queuedFile) error {
	piece := s.queue.Load(&ch.loop.queues, int(min(file.Length, sendqueue.MaxChunk)))
	ch.meter.addUnchecked(int64(len(piece)))
	_, err := file.File.ReadAt(piece, file.Offset)
	if errors.Is(err, io.EOF) {
		return errFileShrank(file)
	}
	s.advanceFile(ch, file, len(piece))
	return err
}

func (s *sender) advanceFile(ch *Channel, file *queuedFile, n int) {
	file.Offset += int64(n)
	if file.Length -= int64(n); file.Length == 0 {
		ch.meter.subtract(fileRegionSize)
	}
}

func errFileShrank(file *queuedFile) error {
	return fmt.Errorf("%q shrank while it was being sent: %w", file.File.Name(), io.ErrUnexpectedEOF)
}

func (s *sender) streamSent(ch *Channel, n int, err error) {
	var file *queuedFile
	if first := s.queue.First(); first != nil {
		file, _ = first.Item.(*queuedFile)
	}
	if n > 0 {
		if file != nil {
			s.advanceFile(ch, file, n)
		} else {
			ch.meter.subtract(int64(n))
		}
		s.queue.Consume(&ch.loop.queues, n)
		ch.countWritten(n)
		ch.meter.noteProgress(ch)
	}
	switch {
	case err == nil:
	case file != nil && errors.Is(err, errors.ErrUnsupported) && !s.more().copiesFiles:
		s.rare.copiesFiles = true
	case file != nil && errors.Is(err, io.EOF):
		writeFailed(ch, errFileShrank(file))
	default:
		writeFailed(ch, err)
	}
}

// writeFailed ends the output. EPIPE means that the peer closed in good order,
// so what it sent before is still handled.
func writeFailed(ch *Channel, err error) {
	if errors.Is(err, syscall.EPIPE) && ch.in.readError() == nil && !ch.in.exhausted(ch) {
		ch.life.fire(ch, peerWentAway, ch.opError("write", err))
	} else {
		ch.life.socketFailed(ch, ch.opError("write", err))
	}
}

func unackedOfStream(endpoint Endpoint) (n int, known bool) {
	reporter, ok := endpoint.(AckReporter)
	if !ok {
		return 0, false
	}
	n, err := reporter.Unacked()
	return n, err == nil
}
