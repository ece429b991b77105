package double

import (
	"encoding/binary"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/transport/kqueue/internal/kevent"
)

type queue struct {
	kernel *Kernel
	// fd is an eventfd: the queue's number, and the bell that ends a sleep.
	fd int
	// epolls has an instance for each filter, so each is a registration apart.
	epolls    [2]int
	notes     map[key]*note
	userNotes []*note
	sleepers  int
	used      bool
	closed    bool
	polled    [256]unix.EpollEvent
}

func newQueue(k *Kernel) (_ *queue, err error) {
	q := &queue{kernel: k, epolls: [2]int{-1, -1}, notes: map[key]*note{}}
	// As on FreeBSD, close-on-exec is left to the caller.
	q.fd, err = unix.Eventfd(0, unix.EFD_NONBLOCK)
	if err != nil {
		return nil, err
	}
	for filter := range q.epolls {
		q.epolls[filter], err = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
		if err != nil {
			_ = q.free()
			return nil, err
		}
	}
	return q, nil
}

func (q *queue) free() error {
	return errors.Join(unix.Close(q.fd), unix.Close(q.epolls[0]), unix.Close(q.epolls[1]))
}

func (q *queue) checkCloseOnExec() {
	if q.used {
		return
	}
	q.used = true
	if flags, _ := unix.FcntlInt(uintptr(q.fd), unix.F_GETFD, 0); flags&unix.FD_CLOEXEC == 0 {
		q.kernel.violate("queue %d is used without close-on-exec", q.fd)
	}
}

func (q *queue) ring() {
	if q.sleepers > 0 {
		var one [8]byte
		binary.NativeEndian.PutUint64(one[:], 1)
		_, _ = unix.Write(q.fd, one[:])
	}
}

func (q *queue) await(events []kevent.Event, deadline time.Time) (int, error) {
	for {
		if n := q.gather(events); n > 0 {
			return n, nil
		}
		var timeout *unix.Timespec
		if !deadline.IsZero() {
			left := unix.NsecToTimespec(int64(max(time.Until(deadline), 0)))
			timeout = &left
			if left.Nano() == 0 {
				return 0, nil
			}
		}
		if err := q.sleep(timeout); err != nil {
			return -1, err
		}
	}
}

// sleep gives up the kernel's lock until something may have changed.
func (q *queue) sleep(timeout *unix.Timespec) error {
	sources := [...]unix.PollFd{
		{Fd: int32(q.fd), Events: unix.POLLIN},
		{Fd: int32(q.epolls[0]), Events: unix.POLLIN},
		{Fd: int32(q.epolls[1]), Events: unix.POLLIN},
	}
	q.sleepers++
	if q.sleepers > 1 {
		q.kernel.violate("two threads waiting on one queue are not modelled")
	}
	q.kernel.mu.Unlock()
	_, err := unix.Ppoll(sources[:], timeout, nil)
	q.kernel.mu.Lock()
	q.sleepers--
	if q.closed {
		if q.sleepers == 0 {
			_ = q.free()
		}
		return unix.EBADF
	}
	if sources[0].Revents != 0 {
		var rings [8]byte
		_, _ = unix.Read(q.fd, rings[:])
	}
	return err
}

// gather asks the filters from a random start, so that none starves when the
// list is short, and shuffles what they give.
func (q *queue) gather(events []kevent.Event) (n int) {
	filters := [...]int{kevent.FilterRead, kevent.FilterWrite, kevent.FilterUser}
	start := q.kernel.random.IntN(len(filters))
	for i := 0; i < len(filters) && n < len(events); i++ {
		if filter := filters[(start+i)%len(filters)]; filter == kevent.FilterUser {
			n += q.gatherTriggers(events[n:])
		} else {
			n += q.gatherReady(filter, events[n:])
		}
	}
	q.kernel.random.Shuffle(n, func(i, j int) { events[i], events[j] = events[j], events[i] })
	return n
}

func (q *queue) gatherTriggers(events []kevent.Event) (count int) {
	for _, n := range q.userNotes {
		if n.triggered && n.enabled && count < len(events) {
			events[count] = kevent.Change(n.ident, n.filter, 0)
			count++
			n.triggered = !n.clear
		}
	}
	return count
}

func (q *queue) gatherReady(filter int, events []kevent.Event) int {
	n, _ := unix.EpollWait(q.epolls[filter], q.polled[:min(len(events), len(q.polled))], 0)
	n = max(n, 0)
	for i, polled := range q.polled[:n] {
		events[i] = describe(int(polled.Fd), filter, polled.Events)
	}
	return n
}

// describe turns what epoll says of a descriptor into one filter's event.
func describe(fd, filter int, mask uint32) kevent.Event {
	event := kevent.Change(fd, filter, 0)
	state, sentFIN := tcpState(fd), false
	switch {
	case filter == kevent.FilterWrite:
		size, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF)
		queued, _ := unix.IoctlGetUint32(fd, unix.SIOCOUTQ)
		event.Data = max(int64(size)-int64(queued), 1)
		sentFIN = state.State == unix.BPF_TCP_FIN_WAIT1 || state.State == unix.BPF_TCP_FIN_WAIT2
	case state.State == unix.BPF_TCP_LISTEN:
		event.Data = int64(state.Unacked) // where Linux counts waiting connections
	default:
		pending, _ := unix.IoctlGetUint32(fd, unix.SIOCINQ)
		event.Data = int64(pending)
	}
	if sentFIN || mask&(unix.EPOLLRDHUP|unix.EPOLLHUP) != 0 {
		event.Flags |= kevent.EOF
		if mask&unix.EPOLLERR != 0 {
			event.Fflags = uint32(unix.ECONNRESET) // asking Linux which error would clear it
		}
	}
	return event
}

// tcpState is zero for what is not a TCP socket.
func tcpState(fd int) unix.TCPInfo {
	if info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
		return *info
	}
	return unix.TCPInfo{}
}
