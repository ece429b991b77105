//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package gnet

import (
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/panjf2000/gnet/v2"
	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/internal/readiness"
	"github.com/gyre/gyre/transport/internal/sock"
	"github.com/gyre/gyre/transport/internal/waker"
)

const (
	// maxUnreportedIO is how much time handlers may spend on input before core is
	// told of it. Core gives tasks time in proportion to the I/O's, so reporting a
	// long stretch at once would let tasks hold up the I/O for as long.
	maxUnreportedIO = 2 * time.Millisecond
	// maxAlarm keeps a distant timer within the seconds of a 32-bit kernel.
	maxAlarm = 24 * time.Hour
)

// loop is the [core.Host] on one gnet client with one event loop.
//
// It is woken through descriptors that gnet polls, not through gnet's task
// queue: gnet empties that before it polls again, so tasks could starve I/O.
type loop struct {
	*core.Loop
	client  *gnet.Client
	sockets core.Poller // the socket layer, for what gnet does not do
	watcher *watcher
	bell    waker.Waker // wakes the loop now
	alarm   *alarm      // wakes the loop for the next timer
	epoch   time.Time

	cleanups []func() error // for Release, which runs them last first
	lending  sync.WaitGroup
	released atomic.Bool

	// The rest belongs to the loop's goroutine.
	streams   map[int]*stream // keyed by the adapter's descriptor
	signals   []gnet.Conn     // the bell and the alarm
	ioTime    time.Duration
	busySince time.Duration // when the last step ended, if it left work to do, or else zero
	alarmAt   time.Duration // zero if the alarm is not set
	stranded  bool          // gnet's loop will not run again
}

func (l *loop) now() time.Duration { return time.Since(l.epoch) }

func (l *loop) Start() error {
	if err := l.open(); err != nil {
		return errors.Join(err, l.Release())
	}
	l.bell.Wake()
	return nil
}

func (l *loop) open() (err error) {
	l.epoch = time.Now()
	l.bell, err = newBell()
	if err != nil {
		return err
	}
	l.onRelease(l.bell.Close)
	l.alarm, err = newAlarm()
	if err != nil {
		return err
	}
	l.onRelease(l.alarm.close)
	if err := l.openSocketLayer(); err != nil {
		return err
	}
	l.onRelease(l.sockets.Release)
	if l.client, err = startClient(events{loop: l}); err != nil {
		return err
	}
	l.onRelease(l.stopClient)
	return errors.Join(l.lendSignal(l.alarm.descriptor()), l.lendSignal(l.bell.Reader))
}

func (l *loop) openSocketLayer() error {
	layer := readiness.Transport{
		Syscalls: syscalls{loop: l},
		NewPoller: func() (_ readiness.Poller, err error) {
			l.watcher, err = startWatcher(l.bell.Wake)
			return l.watcher, err
		},
	}
	driver, err := layer.NewLoop(l.Loop)
	l.sockets, _ = driver.(core.Poller)
	return err
}

func (l *loop) lendSignal(fd int) error {
	carrier, err := newCarrier(fd)
	if err != nil {
		return err
	}
	return lend(l.client, carrier, nil)
}

func (l *loop) onRelease(cleanup func() error) { l.cleanups = append(l.cleanups, cleanup) }

func (l *loop) stopClient() error {
	if l.stranded {
		l.bell.Wake()
	} else {
		l.lending.Wait() // A goroutine that lends a stream ends only when gnet's loop answers.
	}
	return l.client.Stop()
}

func (l *loop) Release() (err error) {
	l.released.Store(true)
	for i := len(l.cleanups) - 1; i >= 0; i-- {
		err = errors.Join(err, l.cleanups[i]())
	}
	return err
}

func (l *loop) Wake() { l.bell.Wake() }

func (l *loop) Attach(socket io.Closer, link core.Link) (core.Endpoint, error) {
	if link.Datagrams() {
		return l.sockets.Attach(socket, link)
	}
	taken, err := sock.Take(socket)
	if err != nil {
		return nil, err
	}
	endpoint, err := l.sockets.Attach(taken, link)
	if err != nil {
		return nil, err
	}
	s := &stream{socketEndpoint: endpoint.(socketEndpoint), loop: l, link: link, fd: int(taken.FD)}
	l.streams[s.fd] = s
	return s, nil
}

func (l *loop) AttachListener(listener net.Listener, link core.ListenerLink) (core.Acceptor, error) {
	return l.sockets.AttachListener(listener, link)
}

// receive gives input to a stream. The link sends any answer as the batch ends, so a
// round trip needs no step of the loop.
func (l *loop) receive(s *stream, p []byte) {
	start := l.now()
	s.receive(p)
	l.ioTime += l.now() - start
	if l.ioTime > maxUnreportedIO && l.busySince == 0 {
		l.step()
	}
}

// turn runs when the bell or the alarm fires. It serves the sockets that gnet does not
// hold, and then runs core's tasks and timers.
func (l *loop) turn() {
	for l.watcher.hasEvents() {
		l.serveWatched()
	}
	if l.busySince != 0 && l.ioTime == 0 && l.watcher.glance() {
		l.serveWatched()
	}
	l.step()
}

func (l *loop) serveWatched() {
	start := l.now()
	if ready, _ := l.sockets.Wait(0); ready > 0 {
		l.sockets.Dispatch()
	}
	l.ioTime += l.now() - start
}

func (l *loop) step() {
	ioTime := l.ioTime
	if l.busySince != 0 && ioTime > 0 {
		// gnet has not slept since the last step, so all that time was spent on I/O.
		ioTime = l.now() - l.busySince
	}
	l.ioTime, l.busySince = 0, 0
	wait := l.Step(ioTime)
	switch now := l.now(); {
	case wait == 0:
		l.busySince = now
		l.bell.Wake()
	case wait > 0 && (l.alarmAt <= now || wait < l.alarmAt-now):
		wait = min(wait, maxAlarm)
		l.alarmAt = now + wait
		l.alarm.set(wait)
	}
}

// surviveGoexit is deferred around user code. Nothing can restart gnet's loop
// after runtime.Goexit, so the goroutine serves on from here, without gnet.
func (l *loop) surviveGoexit(returned *bool) {
	if *returned {
		return
	}
	if value := recover(); value != nil {
		panic(value) // a fault in the transport: user code is guarded elsewhere
	}
	if !l.stranded {
		l.strand()
	}
	l.serveAlone()
}

func (l *loop) strand() {
	l.stranded = true
	for _, signal := range l.signals {
		_ = signal.EventLoop().Close(signal)
	}
	for _, s := range l.streams {
		s.takeBack()
		s.awaited = false
		s.chooseReader()
	}
}

func (l *loop) serveAlone() {
	returned := false
	defer l.surviveGoexit(&returned)
	signals := []unix.PollFd{
		{Fd: int32(l.bell.Reader), Events: unix.POLLIN},
		{Fd: int32(l.alarm.descriptor()), Events: unix.POLLIN},
	}
	for !l.released.Load() {
		l.turn()
		_, _ = unix.Poll(signals, -1) // an error only brings the next turn forward
		for _, signal := range signals {
			waker.Drain(int(signal.Fd))
		}
	}
	returned = true
}
