package uring

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/transport/internal/sock"
)

// kind says what a request is for. A watch has at most one for input and one
// for output, and keeps sets of those two.
type kind uint8

const (
	kindInput kind = 1 << iota
	kindOutput
	kindCancel
	kindWake
	kindCollected // not a request, but a completion that was dealt with ahead of its turn
)

var directions = [...]kind{kindInput, kindOutput}

func pack(token int32, k kind) (userData uint64) { return uint64(token)<<8 | uint64(k) }

func unpack(userData uint64) (token int32, _ kind) { return int32(userData >> 8), kind(userData) }

func pollRequest(events uint16) sqe { return sqe{opcode: opPoll, opFlags: pollEvents(events)} }

// A completion is a request's result. It holds the watch rather than a token or a
// descriptor, so that it cannot reach a later socket that reuses those numbers.
type completion struct {
	watch    *watch
	result   int32
	flags    uint32
	kind     kind
	followed bool // the next completion has the same watch and kind
}

func (c completion) buffer() (id bufferID, ok bool) {
	return bufferID(c.flags >> cqeBufferShift), c.flags&cqeHasBuffer != 0
}

// failure is the completion's bare errno, or nil if there is none or asking
// again will do.
func (c completion) failure() error {
	if c.result >= 0 {
		return nil
	}
	return lasting(syscall.Errno(-c.result))
}

// lasting returns nil for an error that asking again will cure.
func lasting(err error) error {
	if sock.Transient(err) || err == unix.ECANCELED {
		return nil
	}
	return err
}

// owner is the stream, datagram socket or listener behind a watch.
type owner interface {
	// inputRequest is what to ask of the kernel while input is wanted.
	inputRequest() sqe
	// complete is also called after the close, when it must not use the link.
	complete(c completion)
	closeSocket() error
}

// watch is a descriptor's entry in its loop. It outlives the close until its
// last request has ended, and so keeps alive its token and what it is sending.
type watch struct {
	loop       *loop
	owner      owner
	lastQueued uint64 // what loop.submitted will be once the kernel has all of its requests
	fd         int32
	token      int32
	lastOutput uint32 // the number of its latest completion of kindOutput; see loop.cleared
	inKernel   kind
	cancelled  kind
	wanted     bool // the owner wants input
	asking     bool // an input request is waiting in unarmed, in the kernel, or to be dispatched
	closed     bool
	closeOwed  bool // the descriptor is closed when its last request ends
	guard      sock.Guard
}

func (l *loop) add(w *watch, o owner, fd int) {
	w.loop, w.owner, w.fd, w.token = l, o, int32(fd), l.watches.Add(w)
}

func (w *watch) request(k kind, request sqe) {
	l := w.loop
	request.fd, request.userData = w.fd, pack(w.token, k)
	l.queued = append(l.queued, request)
	l.inKernel++
	w.inKernel |= k
	w.lastQueued = l.submitted + uint64(len(l.queued))
}

func (w *watch) wantInput(on bool) {
	w.wanted = on
	if on {
		w.ask()
	} else {
		w.cancel(kindInput)
	}
}

func (w *watch) wantsInput() bool { return w.wanted }

func (w *watch) ask() {
	if w.wanted && !w.asking {
		w.asking = true
		w.loop.unarmed = append(w.loop.unarmed, w)
	}
}

func (w *watch) arm() {
	w.asking = w.wanted
	if w.wanted {
		w.request(kindInput, w.owner.inputRequest())
	}
}

func (w *watch) cancel(kinds kind) {
	for _, k := range directions {
		if k&kinds&w.inKernel&^w.cancelled != 0 {
			w.cancelled |= k
			w.loop.queued = append(w.loop.queued, sqe{
				opcode: opCancel, flags: sqeSkipSuccess, address: pack(w.token, k), userData: pack(w.token, kindCancel),
			})
		}
	}
}

// cancelAgain follows a cancel that found nothing. Usually its target has ended,
// but the kernel also overlooks one that is between two attempts.
func (w *watch) cancelAgain() {
	kinds := w.cancelled
	w.cancelled = 0
	w.cancel(kinds)
}

// record notes a result for Dispatch.
func (w *watch) record(k kind, result int32, flags uint32) {
	l := w.loop
	if k == kindOutput {
		w.lastOutput = l.cleared + uint32(len(l.completed))
	}
	l.completed = append(l.completed, completion{watch: w, kind: k, result: result, flags: flags})
	if flags&cqeMore != 0 {
		return
	}
	l.inKernel--
	w.inKernel &^= k
	w.cancelled &^= k
	if w.closed && w.inKernel == 0 {
		w.retire()
	}
}

// abandon records the watch's requests as cancelled, when their ring is being closed.
func (w *watch) abandon() {
	for _, k := range directions {
		if w.inKernel&k != 0 {
			w.record(k, -int32(unix.ECANCELED), 0)
		}
	}
}

func (w *watch) dispatch(c completion) {
	if c.kind == kindInput && c.flags&cqeMore == 0 {
		w.asking = false
		w.ask()
	}
	w.owner.complete(c)
}

// close cancels what is in flight, which keeps the socket itself open until the
// loop next enters the ring.
func (w *watch) close() error {
	w.closed, w.wanted = true, false
	w.guard.Close()
	w.cancel(kindInput | kindOutput)
	if w.inKernel == 0 {
		w.retire()
	} else if w.lastQueued > w.loop.submitted {
		w.closeOwed = true // a queued request names the descriptor, so keep its number taken
		return nil
	}
	return w.owner.closeSocket()
}

// closeAndWait is close for a socket that must be gone on return, to free its address
// or to reset its peer.
func (w *watch) closeAndWait() error {
	w.wanted = false
	w.cancel(kindInput | kindOutput)
	err := w.loop.await(func() bool { return w.inKernel == 0 })
	return errors.Join(err, w.close())
}

func (w *watch) retire() {
	w.loop.watches.Remove(w.token)
	if w.closeOwed {
		_ = w.owner.closeSocket() // the channel has gone, so nobody is left to tell
	}
}
