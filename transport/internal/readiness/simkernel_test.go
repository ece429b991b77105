//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package readiness_test

// This file owns the simulation's kernel: its sockets, its pollers and their faults.

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/gyre/gyre/transport/internal/readiness"
	"github.com/gyre/gyre/transport/internal/sock"
)

// firstFD is above any real descriptor, which the listener is.
const firstFD = 1 << 24

// kernel plays the poller and the syscalls, with faults, and notes each misuse.
type kernel struct {
	readiness.Syscalls // datagrams are not simulated

	// betweenTurns runs on a loop each time that it waits.
	betweenTurns func() error

	mu         sync.Mutex
	random     *rand.Rand
	faultRate  float64
	sockets    map[int]*socket
	waiting    []*socket
	pollers    map[*poller]bool
	violations []string
	output     sync.Cond // tells peers that the wire has grown, or never will
	hurried    bool      // a shutdown has no time to wait for acknowledgements
	over       bool      // the group has terminated
}

func newKernel(random *rand.Rand, faultRate float64, betweenTurns func() error) *kernel {
	k := &kernel{betweenTurns: betweenTurns, random: random, faultRate: faultRate, sockets: map[int]*socket{}, pollers: map[*poller]bool{}}
	k.output.L = &k.mu
	return k
}

// socket is one connection as the kernel and the peer see it.
type socket struct {
	id       int
	inbound  []byte
	peerFIN  bool
	wasReset bool

	wire    []byte // all that the kernel took
	room    int
	unacked int
	sentFIN bool
	closed  bool
	aborted bool
}

func (k *kernel) violate(format string, args ...any) {
	k.violations = append(k.violations, fmt.Sprintf(format, args...))
}

// change alters the world and lets the pollers see it.
func (k *kernel) change(alter func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	alter()
	k.output.Broadcast()
	for p := range k.pollers {
		signal(p.changed)
	}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (k *kernel) strikes() bool { return k.random.Float64() < k.faultRate }

func (k *kernel) fault(errnos ...syscall.Errno) error {
	if k.strikes() {
		return errnos[k.random.IntN(len(errnos))]
	}
	return nil
}

func (k *kernel) lookup(call string, s *sock.Socket) *socket {
	found := k.sockets[int(s.FD)]
	if found == nil || found.id != s.Remote.(*net.TCPAddr).Port {
		k.violate("%s on descriptor %d, which connection %v has closed", call, s.FD, s.Remote)
		return &socket{wasReset: true}
	}
	return found
}

func (k *kernel) Accept(l *sock.Listener) (*sock.Socket, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if err := k.fault(syscall.EMFILE, syscall.ENOBUFS, syscall.EINTR, syscall.ECONNABORTED, syscall.EAGAIN); err != nil {
		return nil, err
	}
	if len(k.waiting) == 0 {
		return nil, syscall.EAGAIN
	}
	fd := firstFD
	for k.sockets[fd] != nil {
		fd++
	}
	k.sockets[fd], k.waiting = k.waiting[0], k.waiting[1:]
	// Were core to close this itself, the call would fail: no such descriptor exists.
	return &sock.Socket{FD: int32(fd), Local: l.Addr, Remote: &net.TCPAddr{Port: k.sockets[fd].id}}, nil
}

func (k *kernel) Read(from *sock.Socket, p []byte) (int, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	s := k.lookup("read", from)
	switch err := k.fault(syscall.EINTR, syscall.EAGAIN, syscall.ENOBUFS); {
	case err != nil:
		return 0, err
	case len(s.inbound) > 0:
		n := copy(p, s.inbound[:k.shorten(len(s.inbound))])
		s.inbound = s.inbound[n:]
		return n, nil
	case s.peerFIN:
		return 0, nil
	case s.wasReset:
		return 0, syscall.ECONNRESET
	}
	return 0, syscall.EAGAIN
}

func (k *kernel) shorten(n int) int {
	if k.strikes() {
		return 1 + k.random.IntN(n)
	}
	return n
}

func (k *kernel) Write(to *sock.Socket, p []byte) (int, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	s := k.lookup("write", to)
	if s.sentFIN || len(p) == 0 {
		k.violate("connection %d: a write of %d bytes, with FIN sent: %v", s.id, len(p), s.sentFIN)
	}
	switch err := k.fault(syscall.EINTR, syscall.EAGAIN, syscall.ENOBUFS); {
	case err != nil:
		return 0, err
	case s.wasReset:
		return 0, syscall.EPIPE
	case s.room == 0 || len(p) == 0:
		return 0, syscall.EAGAIN
	}
	n := k.shorten(min(len(p), s.room))
	s.wire = append(s.wire, p[:n]...)
	s.room -= n
	s.unacked += n
	k.output.Broadcast()
	return n, nil
}

func (k *kernel) WriteVector(to *sock.Socket, chunks [][]byte) (int, error) {
	return k.Write(to, slices.Concat(chunks...))
}

func (k *kernel) SendFile(to *sock.Socket, file *os.File, offset int64, length int) (int, error) {
	k.mu.Lock()
	unsupported := k.strikes()
	k.mu.Unlock()
	if unsupported {
		return 0, errors.ErrUnsupported
	}
	content := make([]byte, length)
	if _, err := file.ReadAt(content, offset); err != nil {
		return 0, err
	}
	return k.Write(to, content)
}

func (k *kernel) takenFrom(s *socket) int {
	k.mu.Lock()
	defer k.mu.Unlock()
	return len(s.wire)
}

func (k *kernel) Unread(of *sock.Socket) (int, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return len(k.lookup("ioctl", of).inbound), nil
}

func (k *kernel) Unacked(of *sock.Socket) (int, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.lookup("ioctl", of).unacked, nil
}

func (k *kernel) CloseWrite(of *sock.Socket) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.lookup("shutdown", of).sentFIN = true
	return nil
}

func (k *kernel) Close(of *sock.Socket, reset bool) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	s := k.lookup("close", of)
	if !reset && !s.wasReset && !k.hurried && s.unacked > 0 && (!s.peerFIN || len(s.inbound) > 0) {
		k.violate("connection %d: closed while input could still reset it, with %d bytes unacknowledged", s.id, s.unacked)
	}
	for p := range k.pollers {
		if _, watched := p.watches[int(of.FD)]; watched {
			k.violate("connection %d: closed while still watched", s.id)
		}
	}
	s.closed, s.aborted = true, reset
	k.output.Broadcast()
	delete(k.sockets, int(of.FD))
	return nil
}

type poller struct {
	k              *kernel
	watches        map[int]readiness.Event
	stale          []readiness.Event
	changed, woken chan struct{}
}

func (k *kernel) newPoller() (readiness.Poller, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	p := &poller{k: k, watches: map[int]readiness.Event{}, changed: make(chan struct{}, 1), woken: make(chan struct{}, 1)}
	k.pollers[p] = true
	return p, nil
}

func (p *poller) Watch(fd int, token int32, from, to readiness.Interest) error {
	p.k.mu.Lock()
	defer p.k.mu.Unlock()
	if had := p.watches[fd]; had.Ready != from || !p.k.pollers[p] {
		p.k.violate("descriptor %d: interest %d is said to be %d; poller open: %v", fd, had.Ready, from, p.k.pollers[p])
	}
	if p.watches[fd] = (readiness.Event{Token: token, Ready: to}); to == 0 {
		delete(p.watches, fd)
		p.stale = append(p.stale, readiness.Event{Token: token, Ready: readiness.Readable | readiness.Writable})
	}
	return nil
}

func (p *poller) Wait(events []readiness.Event, timeout time.Duration) (int, error) {
	if err := p.k.betweenTurns(); err != nil {
		p.k.change(func() { p.k.violate("between turns: %v", err) })
	}
	var expired <-chan time.Time
	if timeout > 0 {
		expired = time.After(timeout)
	}
	for {
		if n, early, err := p.look(events); n > 0 || early || timeout == 0 {
			return n, err
		}
		select {
		case <-p.changed:
		case <-p.woken:
			return 0, nil
		case <-expired:
			return 0, nil
		}
	}
}

func (p *poller) look(events []readiness.Event) (n int, early bool, _ error) {
	k := p.k
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.random.Float64() < k.faultRate*k.faultRate*k.faultRate { // rarely, since it causes a rebuild
		return 0, true, syscall.EBADF
	}
	var found []readiness.Event
	for _, fd := range slices.Sorted(maps.Keys(p.watches)) {
		if event := p.watches[fd]; event.Ready&k.readiness(fd) != 0 || k.strikes() {
			found = append(found, event)
		}
	}
	if k.strikes() {
		found, p.stale = append(found, p.stale...), nil
	}
	k.random.Shuffle(len(found), func(i, j int) { found[i], found[j] = found[j], found[i] })
	return copy(events, found), k.strikes(), nil
}

func (k *kernel) readiness(fd int) (ready readiness.Interest) {
	s := k.sockets[fd]
	if fd < firstFD && len(k.waiting) > 0 || s != nil && (len(s.inbound) > 0 || s.peerFIN || s.wasReset) {
		ready |= readiness.Readable
	}
	if s != nil && (s.room > 0 || s.wasReset) {
		ready |= readiness.Writable
	}
	return ready
}

func (p *poller) Wake() {
	p.k.mu.Lock()
	defer p.k.mu.Unlock()
	if !p.k.pollers[p] {
		p.k.violate("a closed poller was woken")
	}
	signal(p.woken)
}

func (p *poller) Close() error {
	p.k.mu.Lock()
	defer p.k.mu.Unlock()
	delete(p.k.pollers, p)
	return nil
}
