package core

// This file is the sender's work on a stream, whose queue holds copied bytes, shared bytes and
// files. A stream must never have a hole, so losing any of them ends the channel.

import (
	"errors"
	"fmt"
	"io"
	"syscall"

	"github.com/gyre/gyre/internal/bytepool"
	"github.com/gyre/gyre/internal/sendqueue"
)

const (
	// A write of directSendSize or more goes straight to the kernel if nothing is queued,
	// because copying it would cost more than a shared send saves.
	directSendSize = 8 << 10
	// Shared bytes below minSharedSize are copied, since a reference would take more memory.
	minSharedSize = 128
)

func (s *sender) takeStream(ch *Channel, msg any, parts [][]byte) error {
	if shared, ok := msg.(*Shared); ok {
		s.takeShared(ch, shared)
		return nil
	}
	s.clearDesk(ch)
	switch m := msg.(type) {
	case nil:
		s.queueBytes(ch, parts)
	case FileRegion:
		return s.queueFile(ch, m)
	case *pipeLoad:
		s.queuePipe(ch, m)
	default:
		return errNotEncoded(msg)
	}
	return nil
}

func errNotEncoded(msg any) error {
	return fmt.Errorf("gyre: no handler encodes a message of type %T", msg)
}

// queuedFile is the part of a region that is still to be read.
type queuedFile struct {
	FileRegion
	copied bool // the transport could not send it, so it is read into memory
}

func (*queuedFile) Release() {}

func (s *sender) queueBytes(ch *Channel, parts [][]byte) {
	queued, left := 0, bytepool.Size(parts)
	for _, part := range parts {
		left -= len(part)
		if len(part) >= directSendSize && left == 0 && s.queue.Empty() {
			part = s.sendDirectly(ch, part)
		}
		s.queue.Append(&ch.loop.queues, part, left)
		queued += len(part)
	}
	ch.meter.add(ch, int64(queued))
}

func (s *sender) takeShared(ch *Channel, shared *Shared) {
	rest := shared.data
	taken := ch.loop.desk.take(ch, [][]byte{rest})
	if taken {
		return
	}
	s.clearDesk(ch)
	if len(rest) >= directSendSize && s.queue.Empty() {
		rest = s.sendDirectly(ch, rest)
	}
	if len(rest) < minSharedSize {
		s.queue.Append(&ch.loop.queues, rest, 0)
	} else {
		share := shared.shareIn(ch.loop.group)
		share.Hold()
		s.queue.Refer(&ch.loop.queues, share, rest, int64(len(rest)))
	}
	ch.meter.add(ch, int64(len(rest)))
}

func (s *sender) queueFile(ch *Channel, region FileRegion) error {
	if err := region.Validate(); err != nil || region.Length == 0 {
		return err
	}
	s.queue.Refer(&ch.loop.queues, &queuedFile{FileRegion: region}, nil, region.Length)
	ch.meter.add(ch, fileRegionSize)
	return nil
}

// sendDirectly gives p to the kernel without copying it, if the endpoint can do that. It returns
// what is still to be sent. The queue must be empty.
func (s *sender) sendDirectly(ch *Channel, p []byte) (rest []byte) {
	endpoint, ok := ch.endpoint.(TrySender)
	if !ok {
		return p
	}
	n, err := endpoint.TrySend(p)
	s.sentDirectly(ch, n, err)
	if err != nil || !ch.Active() {
		return nil
	}
	return p[n:]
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
	endpoint, ok := ch.endpoint.(TrySender)
	for e := s.queue.First(); ok && e != nil && e.Data != nil; e = s.queue.First() {
		offered := len(e.Data)
		n, err := endpoint.TrySend(e.Data)
		s.sent(ch, n, err)
		if n < offered {
			return
		}
	}
}

func (s *sender) offerStream(ch *Channel) (offered, n int, err error) {
	l := ch.loop
	if file, ok := s.queue.First().Item.(*queuedFile); ok {
		if endpoint, ok := ch.endpoint.(FileSender); ok && !file.copied {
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
	_, neverBlocks := ch.endpoint.(TrySender)
	position, ok := ch.out.nextMark(s.queue.Sent())
	if neverBlocks || !ok || position-s.queue.Sent() >= int64(size) {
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
	ch.meter.adjust(int64(len(piece)))
	_, err := file.File.ReadAt(piece, file.Offset)
	if errors.Is(err, io.EOF) {
		return errFileShrank(file)
	}
	s.advanceFile(ch, file, len(piece))
	return err
}

func (s *sender) advanceFile(ch *Channel, file *queuedFile, n int) {
	file.Offset += int64(n)
	file.Length -= int64(n)
	if file.Length == 0 {
		ch.meter.adjust(-fileRegionSize)
	}
}

func errFileShrank(file *queuedFile) error {
	return fmt.Errorf("%q shrank while it was being sent: %w", file.File.Name(), io.ErrUnexpectedEOF)
}

func (s *sender) streamSent(ch *Channel, n int, err error) {
	var file *queuedFile
	first := s.queue.First()
	if first != nil {
		file, _ = first.Item.(*queuedFile)
	}
	if n > 0 && !s.queue.Empty() { // A carrier may have closed its child during the send.
		if file != nil {
			s.advanceFile(ch, file, n)
		} else {
			ch.meter.adjust(-int64(n))
		}
		s.queue.Consume(&ch.loop.queues, n)
		ch.countWritten(n)
	}
	switch {
	case err == nil:
	case file != nil && errors.Is(err, errors.ErrUnsupported) && !file.copied:
		file.copied = true
	case file != nil && errors.Is(err, io.EOF):
		writeFailed(ch, errFileShrank(file))
	default:
		writeFailed(ch, err)
	}
}

// writeFailed ends the output. If the peer has closed or reset the connection, what it sent
// before that is still handled.
func writeFailed(ch *Channel, err error) {
	peerLeft := errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET)
	if peerLeft && ch.life.live() && !ch.in.exhausted(ch) {
		ch.life.fire(ch, peerWentAway, ch.opError("write", err))
	} else {
		ch.life.socketFailed(ch, ch.opError("write", err))
	}
}
