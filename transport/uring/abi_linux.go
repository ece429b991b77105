package uring

import "unsafe"

// This file spells what is used of <linux/io_uring.h>. The structures have the
// same layout on 32-bit and 64-bit systems.

const (
	setupCQSize       = 1 << 3
	setupDisabled     = 1 << 6
	setupSubmitAll    = 1 << 7
	setupTaskRunFlag  = 1 << 9
	setupSingleIssuer = 1 << 12
	setupDeferTaskRun = 1 << 13

	featureSingleMmap = 1 << 0
	featureNoDrop     = 1 << 1
	featureFastPoll   = 1 << 5
	featureExtArg     = 1 << 8
	featureSkipCQE    = 1 << 11
	featureNoIOWait   = 1 << 17

	offsetRings = 0
	offsetSQEs  = 0x10000000

	enterGetEvents = 1 << 0
	enterExtArg    = 1 << 3
	enterNoIOWait  = 1 << 7

	registerEnableRings = 12
	registerBufferRing  = 22

	ringOverflowed = 1 << 1
	ringHasWork    = 1 << 2

	opPoll    = 6
	opSendmsg = 9
	opCancel  = 14
	opSend    = 26
	opRecv    = 27

	sqeSelectBuffer = 1 << 5
	sqeSkipSuccess  = 1 << 6

	pollMultishot = 1 << 0 // in sqe.length
	recvMultishot = 1 << 1 // in sqe.modes

	cqeHasBuffer    = 1 << 0
	cqeMore         = 1 << 1
	cqeInputWaiting = 1 << 2
	cqeBufferShift  = 16
)

// sqe is a request.
type sqe struct {
	opcode   uint8
	flags    uint8
	modes    uint16
	fd       int32
	_        uint64
	address  uint64
	length   uint32
	opFlags  uint32
	userData uint64
	group    uint16 // the pool that a receive takes its buffer from
	_        [11]uint16
}

// cqe is a request's result. A multishot request has many.
type cqe struct {
	userData uint64
	result   int32
	flags    uint32
}

type setupParams struct {
	sqEntries, cqEntries, flags uint32
	_                           [2]uint32
	features                    uint32
	_                           [4]uint32
	sq                          struct {
		head, tail, _, _, flags, _, array uint32
		_                                 [3]uint32
	}
	cq struct {
		head, tail, _, _, _, cqes uint32
		_                         [4]uint32
	}
}

type waitArgument struct {
	_       [2]uint64
	timeout uint64 // the address of a timespec
}

type timespec struct{ seconds, nanoseconds int64 }

type bufferRingRegistration struct {
	address uint64
	entries uint32
	group   uint16
	_       [13]uint16
}

// bufferEntry offers one buffer. The first entry ends with the ring's tail.
type bufferEntry struct {
	address uint64
	length  uint32
	id      uint16
	_       uint16
}

// addressOf is for memory outside any stack, which never moves. Passing it to
// the kernel does not keep it alive.
func addressOf[T any](p *T) uint64 { return uint64(uintptr(unsafe.Pointer(p))) }

// pollEvents lays events out as the kernel reads them, low half first on either
// byte order.
func pollEvents(events uint16) (field uint32) {
	*(*uint16)(unsafe.Pointer(&field)) = events
	return field
}
