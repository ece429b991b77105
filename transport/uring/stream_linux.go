package uring

import (
	"io"
	"net"
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/internal/sock"
)

type stream struct {
	endpoint
	// The kernel reads from one of these, so it stays here until it has answered.
	chunk  *byte
	vector *vector
	full   bool // the kernel has just refused bytes, so the next send waits for room
	// calm counts the receives in a row, up to calmRun, that fitted a small buffer and
	// left nothing waiting.
	calm uint8
}

// calmRun is how many calm receives earn a stream a multishot one. Ending that costs a
// request, so a stream of mixed sizes should not change back and forth.
const calmRun = 4

// sendFlags keep a send from waiting for room by itself. After the peer's FIN
// the kernel would do that on a worker thread, one for each such peer.
const sendFlags = unix.MSG_DONTWAIT | unix.MSG_NOSIGNAL

// maxVector is the most chunks that one send takes.
const maxVector = 64

type vector struct {
	message unix.Msghdr
	chunks  [maxVector]unix.Iovec
}

var vectors = sync.Pool{New: func() any { return new(vector) }}

func (s *stream) SetReading(on bool) {
	if !on {
		s.calm = 0 // Input piles up during a pause.
	}
	s.wantInput(on)
}

func (s *stream) inputRequest() sqe {
	request := sqe{opcode: opRecv, flags: sqeSelectBuffer, group: largePool}
	// On a Unix socket, some kernels' multishot receive misses an EOF that
	// arrives together with the last bytes.
	if _, isTCP := s.socket.Local.(*net.TCPAddr); isTCP && s.calm == calmRun {
		request.modes, request.group = recvMultishot, smallPool
	}
	return request
}

func (s *stream) complete(c completion) {
	switch {
	case c.kind == kindInput:
		s.completeReceive(c)
	case c.kind == kindCollected:
	case s.Gathering():
		s.completeSend(c)
	case !s.closed:
		s.completeWait(c)
	}
}

func (s *stream) completeReceive(c completion) {
	input := s.loop.takeInput(c)
	switch {
	case s.closed:
		return
	case c.result > 0:
		s.pace(c)
		s.socket.NoteReceived()
		s.link.Received(input)
	case c.result == 0:
		s.endInput(io.EOF)
	case c.failure() != nil:
		s.endInput(s.socket.ReadError(c.failure()))
	}
	if !c.followed || s.closed { // a handler's close does not end its batch
		s.link.BatchEnded()
	}
}

// pace moves the stream between the pools, by what it has just received.
func (s *stream) pace(c completion) {
	id, _ := c.buffer()
	switch {
	case c.flags&cqeInputWaiting != 0 || int(c.result) > s.loop.sizes.pools[smallPool].bufferSize:
		s.calm = 0
		s.cancel(kindInput) // Only a multishot receive is still in the kernel.
	case s.calm < calmRun && id.pool() == largePool:
		s.calm++
	}
}

func (s *stream) endInput(err error) {
	s.wanted = false
	s.link.ReadFailed(err)
}

func (s *stream) completeSend(c completion) {
	if s.vector != nil {
		clear(s.vector.chunks[:s.vector.message.Iovlen])
		vectors.Put(s.vector)
	}
	s.chunk, s.vector = nil, nil
	// Core hears of a refusal too, since the output waits for the peer from then on.
	s.full = c.result == -int32(unix.EAGAIN)
	if !s.closed {
		s.link.Sent(int(max(c.result, 0)), writeError(c.failure()))
	}
}

var _ core.Gatherer = (*stream)(nil)

// Gathering implements [core.Gatherer].
func (s *stream) Gathering() bool { return s.chunk != nil || s.vector != nil }

// CollectSend implements [core.Gatherer]. A send does not wait for room, so it
// has its result as soon as it has been submitted.
func (s *stream) CollectSend() {
	l := s.loop
	if !s.Gathering() {
		return
	}
	if s.inKernel&kindOutput != 0 {
		_ = l.exchange(submitOnly) // Wait meets any error again.
	}
	if s.inKernel&kindOutput == 0 {
		c := &l.completed[s.lastOutput-l.cleared]
		c.kind = kindCollected
		s.completeSend(*c)
	}
}

// Send queues a request, so that all the sends of a turn share one system call. In a
// turn with at most one event there is unlikely to be a second send, so the first
// goes directly, which saves its completion.
func (s *stream) Send(chunks [][]byte) (int, error) {
	sock.NoteSending()
	switch first := chunks[0]; {
	case s.full:
		s.full = false
		s.awaitRoom()
	case len(chunks) > 1:
		s.queueVector(chunks[:min(len(chunks), maxVector)])
	case s.loop.quiet:
		s.loop.quiet = false
		n, err := s.TrySend(first)
		if s.full {
			s.full = false
			s.awaitRoom()
		}
		return n, err
	default:
		s.queueChunk(first)
	}
	return 0, nil
}

func (s *stream) queueChunk(p []byte) {
	s.chunk = &p[0]
	s.request(kindOutput, sqe{opcode: opSend, address: addressOf(s.chunk), length: uint32(len(p)), opFlags: sendFlags})
}

func (s *stream) queueVector(chunks [][]byte) {
	v := vectors.Get().(*vector)
	for i, chunk := range chunks {
		v.chunks[i].Base = unsafe.SliceData(chunk)
		v.chunks[i].SetLen(len(chunk))
	}
	v.message = unix.Msghdr{Iov: &v.chunks[0]}
	v.message.SetIovlen(len(chunks))
	s.vector = v
	s.request(kindOutput, sqe{opcode: opSendmsg, address: addressOf(&v.message), length: 1, opFlags: sendFlags})
}

// TrySend bypasses the ring, which would need a copy of the bytes to keep.
func (s *stream) TrySend(p []byte) (int, error) {
	n, err := s.socket.Write(p)
	err = writeError(err)
	s.full = n < len(p) && err == nil
	return n, err
}

// SendFile uses sendfile. The ring would splice on worker threads, through a
// pipe for each channel.
func (s *stream) SendFile(file *os.File, offset int64, length int) (int, error) {
	n, err := s.socket.SendFile(file, offset, length)
	err = writeError(err)
	if err == nil && n < length {
		s.awaitRoom()
	}
	return n, err
}

func (s *stream) Unacked() (int, error) { return s.socket.Unacked() }

func (s *stream) Close(reset bool) error {
	s.socket.PrepareClose(reset)
	if reset && s.inKernel != 0 {
		return s.closeAndWait()
	}
	return s.close()
}
