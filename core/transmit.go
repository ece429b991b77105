package core

import (
	"errors"
	"fmt"
	"io"
	"syscall"
)

const (
	// directSendSize is the write from which a copy costs more than coalescing saves.
	directSendSize = 8 << 10
	// sendsPerTurn keeps a fast reader from holding up the channel's neighbours.
	sendsPerTurn = 4
)

type outputStage uint8

const (
	outputOpen   outputStage = iota
	outputEnding             // FIN follows what is queued
	outputEnded
)

type outputState struct {
	stage          outputStage
	awaitingSent   bool // the endpoint owes a Sent, and may hold queued bytes
	flushing       bool
	toldUnwritable bool
	closeWanted    bool // by FIN or shutdown, once no hold is left
	closeRequested bool
}

func (ch *Channel) queueBytes(p []byte) {
	if len(p) >= directSendSize && ch.out.first == nil {
		p = p[ch.sendDirectly(p):]
	}
	if len(p) > 0 && ch.output.stage != outputEnded {
		ch.out.append(&ch.loop.scratch, p, !ch.output.awaitingSent)
		ch.account(int64(len(p)))
	}
}

func (ch *Channel) sendDirectly(p []byte) int {
	sender, ok := ch.endpoint.(TrySender)
	allowance := sendsPerTurn*maxOffer - ch.loop.scratch.sentDirectly
	if !ok || allowance <= 0 {
		return 0
	}
	n, err := sender.TrySend(p[:min(len(p), allowance)])
	ch.loop.scratch.sentDirectly += n
	ch.out.written += int64(n)
	ch.out.sent += int64(n)
	ch.loop.counters.bytesWritten.Add(int64(n))
	if err != nil {
		ch.writeFailed(err)
	}
	return n
}

// sendAheadOfBatch serves a Flush. A gathered send would leave the channel
// waiting for its completion, and the next Flush unable to send.
func (ch *Channel) sendAheadOfBatch() {
	sender, ok := ch.endpoint.(TrySender)
	if !ok || ch.output.awaitingSent || ch.config.datagrams {
		return
	}
	for sends := 0; sends < sendsPerTurn && ch.out.first != nil && ch.out.first.file == nil; sends++ {
		unsent := ch.out.first.data[ch.out.first.sent:]
		n, err := sender.TrySend(unsent)
		if ch.noteSent(n, err); n < len(unsent) {
			return
		}
	}
}

func (ch *Channel) queueFile(region FileRegion) error {
	if err := region.Validate(); err != nil || region.Length == 0 {
		return err
	}
	ch.out.push(&chunk{file: &region})
	ch.out.written += region.Length
	ch.account(fileRegionSize)
	return nil
}

// transmit offers the queue to the endpoint. It runs no handler.
func (ch *Channel) transmit() {
	for sends := 0; ch.out.first != nil && !ch.output.awaitingSent; sends++ {
		if sends == sendsPerTurn {
			ch.noteWrites()
			return
		}
		var offered, n int
		var err error
		switch {
		case ch.config.datagrams:
			offered, n, err = ch.offerDatagrams()
		case ch.out.first.file != nil:
			offered, n, err = ch.offerFile()
		default:
			offered, n, err = ch.offerBytes()
		}
		ch.output.awaitingSent = n < offered && err == nil
		ch.noteSent(n, err)
	}
}

func (ch *Channel) offerBytes() (offered, n int, err error) {
	s := &ch.loop.scratch
	s.vector, offered = ch.out.gather(s.vector[:0])
	n, err = ch.endpoint.Send(s.vector)
	if !s.keepsChunks || len(s.vector) > 1 {
		clear(s.vector)
	}
	return offered, n, err
}

func (ch *Channel) offerFile() (offered, n int, err error) {
	region := ch.out.first.file
	if sender, ok := ch.endpoint.(FileSender); ok && !ch.extras().copiesFiles {
		offered = int(min(region.Length, maxOffer))
		n, err = sender.SendFile(region.File, region.Offset, offered)
		return offered, n, err
	}
	c := ch.loop.scratch.newChunk(int(min(region.Length, maxChunkSize)))
	c.data = c.data[:min(region.Length, int64(cap(c.data)))]
	if _, err := region.File.ReadAt(c.data, region.Offset); err != nil {
		return 0, 0, err
	}
	ch.account(int64(len(c.data)) - ch.out.consumeFile(len(c.data)))
	ch.out.pushFront(c)
	return ch.offerBytes()
}

func (ch *Channel) noteSent(n int, err error) {
	if ch.config.datagrams {
		ch.noteDatagramsSent(n, err)
		return
	}
	var region *FileRegion
	if ch.out.first != nil {
		region = ch.out.first.file
	}
	ch.loop.counters.bytesWritten.Add(int64(n))
	ch.unposted -= ch.out.consume(&ch.loop.scratch, n)
	switch {
	case err == nil:
	case region != nil && errors.Is(err, errors.ErrUnsupported) && !ch.extras().copiesFiles:
		ch.extras().copiesFiles = true
	case region != nil && errors.Is(err, io.EOF):
		ch.breakOff(ch.opError("write", fmt.Errorf("%q shrank while it was being sent: %w", region.File.Name(), io.ErrUnexpectedEOF)))
	default:
		ch.writeFailed(err)
	}
}

// writeFailed ends the output. EPIPE means that the peer closed in good order,
// so what it sent before is still handled, for at most the close timeout.
func (ch *Channel) writeFailed(err error) {
	cause := ch.opError("write", err)
	if !errors.Is(err, syscall.EPIPE) || ch.phase != phaseOpen || ch.readError() != nil || ch.input.eofTaken {
		ch.breakOff(cause)
		return
	}
	ch.loop.mu.Lock()
	ch.sharedLocked().writeErr = cause
	ch.loop.mu.Unlock()
	ch.output.stage = outputEnded
	ch.extras().droppedWrite, ch.extra.writeErr = true, cause
	ch.seal()
	ch.unposted -= ch.out.clear()
	ch.failMarks()
	_, _ = ch.Schedule(ch.config.closeTimeout, func() { ch.breakOff(cause) })
	ch.notify()
}

// Sent implements [Link].
func (k *link) Sent(n int, err error) {
	if ch := k.channel(); ch.phase < phaseClosed {
		ch.output.awaitingSent = false
		ch.noteSent(n, err)
		ch.list()
	}
}

// settleOutput draws the consequences of what transmit sent.
func (ch *Channel) settleOutput() {
	if ch.unposted != 0 {
		ch.postBacklog()
	}
	if ch.flags.Load()&(flagUnwritable|flagThrottled) != 0 {
		ch.settleBacklog()
	}
	if ch.extra != nil {
		ch.completeMarks()
	}
	if ch.output.stage != outputOpen {
		ch.advanceClosing()
	}
	if ch.output.awaitingSent || ch.phase == phaseClosing {
		ch.watchOutput()
	}
}
