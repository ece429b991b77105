// This file takes TCP connections from Linux at the least cost.

package sock

import (
	"net"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// An acceptQueue avoids the accept that finds nothing. Linux builds a socket
// before it looks at the queue, so that call costs seven times as much as asking
// for the queue's length. Where connections come one at a time it rarely asks at all,
// since the poller reports any that it leaves.
type acceptQueue struct {
	// inRun is set from a successful accept until the next EAGAIN. While it is not
	// set, a poller has just reported a connection, so there is no need to ask.
	inRun bool
	asked bool // whether the length has been asked for in this run
	// waiting is how many more connections the kernel was known to hold.
	waiting uint32
	// blindRuns is how many more runs end after one connection, without asking.
	blindRuns int
}

// maxBlindRuns is how many turns a burst may wait for its listener to notice it.
const maxBlindRuns = 3

// beginRun makes the next take accept without asking, as is right after a poller's report.
func (q *acceptQueue) beginRun() { *q = acceptQueue{blindRuns: q.blindRuns} }

func (q *acceptQueue) take(l *Listener) (fd int, peer net.Addr, err error) {
	if _, isTCP := l.Addr.(*net.TCPAddr); !isTCP || l.hasEarlyConnections {
		return l.acceptAny() // Only accept's own EAGAIN shows that the early ones have all gone.
	}
	if q.inRun && !q.continueRun(l.FD) {
		q.beginRun()
		return 0, nil, syscall.EAGAIN
	}
	fd, peer, err = acceptTCP(l.FD)
	if err != nil {
		*q = acceptQueue{}
		return 0, nil, err
	}
	q.inRun = true
	return fd, peer, nil
}

// continueRun reports whether another connection is known to wait.
func (q *acceptQueue) continueRun(listener int) bool {
	switch {
	case q.asked:
	case q.blindRuns > 0:
		q.blindRuns--
	default:
		q.asked, q.waiting = true, queueLength(listener)
		if q.waiting == 0 {
			q.blindRuns = maxBlindRuns
		}
	}
	if q.waiting == 0 {
		return false
	}
	q.waiting--
	return true
}

// queueLength answers 1 if the kernel will not tell, so that accept finds out.
func queueLength(listener int) uint32 {
	var info unix.TCPInfo
	size := uint32(unsafe.Sizeof(info))
	_, _, errno := syscall.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(listener), unix.IPPROTO_TCP, unix.TCP_INFO,
		uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
	// For a listener, Unacked is the queue's length and Sacked is its limit.
	if errno != 0 || info.Sacked == 0 {
		return 1
	}
	return info.Unacked
}

// acceptTCP allocates only the peer's address, where package syscall needs two more.
func acceptTCP(listener int) (fd int, peer net.Addr, err error) {
	var name unix.RawSockaddrAny
	var room inetRoom
	size := uint32(unix.SizeofSockaddrAny)
	fd, err = result(syscall.RawSyscall6(unix.SYS_ACCEPT4, uintptr(listener), uintptr(unsafe.Pointer(&name)),
		uintptr(unsafe.Pointer(&size)), unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0, 0))
	if err != nil {
		return 0, nil, err
	}
	return fd, peerAddr("tcp", decodeName(&name, size, &room)), nil
}
