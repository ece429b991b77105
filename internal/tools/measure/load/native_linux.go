package load

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// longestSleep bounds how late a cancelled context is noticed.
	longestSleep = 50 * time.Millisecond
	// sources is how many loopback addresses connections come from, so that
	// churn finds a free port while earlier ones are in TIME_WAIT.
	sources = 250
)

// epollEngine carries its connections on one thread, at one send and one
// receive for a round trip.
type epollEngine struct {
	cfg         Config
	newDialogue func() dialogue
	datagrams   bool // the sockets are UDP
	epoll       int
	sockets     []socket // the busy ones first
	free        queue    // busy connections with no request in flight
	inFlight    int
	serial      uint64
	dialled     int
	crowded     bool // the last poll found several events, so the next need not sleep
	events      [256]unix.EpollEvent
	in          [64 << 10]byte
}

type socket struct {
	fd      int
	unsent  []byte
	talk    dialogue
	due     time.Duration
	blocked bool // waiting for room to send
}

// queue is a ring of indexes. First in, first out, so that a fixed rate uses every connection.
type queue struct {
	items      []int
	head, size int
}

func (q *queue) push(i int) {
	q.items[(q.head+q.size)%len(q.items)] = i
	q.size++
}

func (q *queue) pop() int {
	i := q.items[q.head]
	q.head, q.size = (q.head+1)%len(q.items), q.size-1
	return i
}

func newNativeEngine(cfg Config, newDialogue func() dialogue) engine {
	e := &epollEngine{cfg: cfg, newDialogue: newDialogue, epoll: -1, sockets: make([]socket, cfg.Busy+cfg.Idle)}
	for i := range e.sockets {
		e.sockets[i].fd = -1
	}
	e.free.items = make([]int, cfg.Busy)
	for i := range cfg.Busy {
		e.free.push(i)
	}
	return e
}

func (e *epollEngine) open(ctx context.Context) (err error) {
	if e.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return os.NewSyscallError("epoll_create1", err)
	}
	heard := time.Now()
	for next := 0; next < len(e.sockets) || e.inFlight > 0; {
		for ; next < len(e.sockets) && e.inFlight < openWindow; next++ {
			if err := e.begin(next); err != nil {
				return err
			}
		}
		events, err := e.wait(ctx, longestSleep, &heard)
		if err != nil {
			return err
		}
		for _, event := range events {
			if _, err := e.advance(event); err != nil {
				return err
			}
		}
	}
	return nil
}

func (e *epollEngine) run(ctx context.Context, p *pacer) error {
	if e.cfg.Fanout {
		return e.fanOut(ctx, p)
	}
	if p.gap > 0 {
		// The default slack of 50 µs would count as the server's latency.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		_ = unix.Prctl(unix.PR_SET_TIMERSLACK, 1, 0, 0, 0)
	}
	heard := time.Now()
	for {
		sleep, more, err := e.issue(p, p.now())
		if err != nil || !more && e.inFlight == 0 {
			return err
		}
		events, err := e.wait(ctx, sleep, &heard)
		if err != nil {
			return err
		}
		for _, event := range events {
			answered, err := e.advance(event)
			if err != nil {
				return err
			}
			if !answered {
				continue
			}
			now := p.now()
			p.answer(e.sockets[event.Fd].due, now)
			e.free.push(int(event.Fd))
			if _, _, err := e.issue(p, now); err != nil {
				return err
			}
		}
	}
}

// issue sends what is due on the free connections. It returns how long the
// engine may sleep, and whether the turn has more to send.
func (e *epollEngine) issue(p *pacer, now time.Duration) (sleep time.Duration, more bool, err error) {
	for {
		due, ok := p.next(now)
		if !ok || e.free.size == 0 {
			return longestSleep, ok, nil
		}
		if due > now {
			return min(due-now, longestSleep), true, nil
		}
		p.take()
		i := e.free.pop()
		e.sockets[i].due = due
		if err := e.begin(i); err != nil {
			return 0, false, err
		}
		if e.free.size > 0 {
			now = p.now()
		}
	}
}

// wait returns the sockets that are ready. heard is when the server was last not silent.
func (e *epollEngine) wait(ctx context.Context, sleep time.Duration, heard *time.Time) ([]unix.EpollEvent, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	n, err := e.poll(sleep)
	if errors.Is(err, unix.EINTR) {
		return nil, nil
	} else if err != nil {
		return nil, os.NewSyscallError("epoll_wait", err)
	}
	e.crowded = n > 1
	if n > 0 || e.inFlight == 0 {
		*heard = time.Now()
	} else if time.Since(*heard) > e.cfg.Stall {
		return nil, fmt.Errorf("%w for %v", ErrStalled, e.cfg.Stall)
	}
	return e.events[:n], nil
}

func (e *epollEngine) poll(sleep time.Duration) (int, error) {
	switch {
	case e.cfg.Spin:
	case sleep < longestSleep: // epoll_wait counts only milliseconds
		timeout := unix.NsecToTimespec(int64(sleep))
		if n, err := unix.Ppoll([]unix.PollFd{{Fd: int32(e.epoll), Events: unix.POLLIN}}, &timeout, nil); n <= 0 {
			return 0, err
		}
	case !e.crowded:
		return unix.EpollWait(e.epoll, e.events[:], int(sleep.Milliseconds()))
	}
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(e.epoll), uintptr(unsafe.Pointer(&e.events)), uintptr(len(e.events)), 0, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

// begin starts a round trip on socket i, connecting it if need be.
func (e *epollEngine) begin(i int) error {
	s := &e.sockets[i]
	if s.fd < 0 {
		if err := e.connect(i); err != nil {
			return err
		}
	}
	e.serial++
	e.inFlight++
	s.unsent = s.talk.ask(e.serial)
	return e.send(i)
}

func (e *epollEngine) connect(i int) error {
	kind := unix.SOCK_STREAM
	if e.datagrams {
		kind = unix.SOCK_DGRAM
	}
	fd, err := unix.Socket(unix.AF_INET, kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	e.sockets[i] = socket{fd: fd, talk: e.newDialogue(), due: e.sockets[i].due}
	e.dialled++
	if !e.datagrams {
		err = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
	}
	err = errors.Join(err,
		unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1),
		unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 1, byte(1 + e.dialled%sources)}}),
	)
	if err != nil {
		return fmt.Errorf("preparing a socket: %w", err)
	}
	err = unix.Connect(fd, &unix.SockaddrInet4{Addr: e.cfg.Addr.Addr().As4(), Port: int(e.cfg.Addr.Port())})
	if err != nil && !errors.Is(err, unix.EINPROGRESS) {
		return os.NewSyscallError("connect", err)
	}
	return e.watch(unix.EPOLL_CTL_ADD, i)
}

func (e *epollEngine) watch(op, i int) error {
	event := unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(i)}
	if e.sockets[i].blocked {
		event.Events |= unix.EPOLLOUT
	}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(e.epoll, op, e.sockets[i].fd, &event))
}

func (e *epollEngine) send(i int) error {
	s := &e.sockets[i]
	n, errno := transfer(unix.SYS_SENDTO, s.fd, s.unsent, unix.MSG_NOSIGNAL)
	if errno != 0 && errno != unix.EAGAIN {
		return os.NewSyscallError("send", errno)
	}
	s.unsent = s.unsent[n:]
	if blocked := len(s.unsent) > 0; blocked != s.blocked {
		s.blocked = blocked
		return e.watch(unix.EPOLL_CTL_MOD, i)
	}
	return nil
}

// advance serves one event, and reports whether it completed a round trip.
func (e *epollEngine) advance(event unix.EpollEvent) (answered bool, err error) {
	s := &e.sockets[event.Fd]
	if event.Events&unix.EPOLLOUT != 0 && s.blocked {
		if err := e.send(int(event.Fd)); err != nil || event.Events == unix.EPOLLOUT {
			return false, err
		}
	}
	n, errno := transfer(unix.SYS_RECVFROM, s.fd, e.in[:], 0)
	switch {
	case errno == unix.EAGAIN:
		return false, nil
	case errno != 0:
		return false, os.NewSyscallError("recv", errno)
	case n == 0:
		return false, ErrHungUp
	}
	if complete, err := s.talk.hear(e.in[:n]); !complete || err != nil {
		return false, err
	}
	e.inFlight--
	if e.cfg.Churn {
		err = os.NewSyscallError("close", unix.Close(s.fd))
		s.fd = -1
	}
	return true, err
}

// transfer is sendto or recvfrom on a socket that never blocks, so the scheduler need not be told.
func transfer(call uintptr, fd int, p []byte, flags int) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(call, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), uintptr(flags), 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}

func (e *epollEngine) close() {
	for _, s := range e.sockets {
		if s.fd >= 0 {
			_ = unix.SetsockoptLinger(s.fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
			_ = unix.Close(s.fd)
		}
	}
	if e.epoll >= 0 {
		_ = unix.Close(e.epoll)
	}
}
