//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package readiness_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/transport/internal/readiness"
)

var (
	firstSeed = flag.Uint64("sim.seed", 1, "the simulation's first seed")
	seedCount = flag.Uint64("sim.cases", 500, "how many seeds the simulation runs")
)

// TestSimulation drives core and the socket layer through random lives against
// a faulty kernel, in virtual time. A seed fixes the script; the goroutines'
// interleaving is the scheduler's, so repeat a seed with -count.
func TestSimulation(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { require.NoError(t, listener.Close()) }()
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		hung := time.AfterFunc(testenv.Scaled(2*time.Minute), func() { panic(fmt.Sprintf("the simulation hangs: -sim.seed=%d", seed)) })
		synctest.Test(t, func(t *testing.T) {
			defer func() {
				if t.Failed() {
					t.Logf("repeat with -sim.seed=%d -sim.cases=1", seed)
				}
			}()
			simulate(t, seed, sharedListener{listener.(*net.TCPListener)})
		})
		hung.Stop()
	}
}

// sharedListener gives each case a descriptor to watch. Nothing connects to it.
type sharedListener struct{ *net.TCPListener }

func (sharedListener) Close() error { return nil }

type simulation struct {
	t          *testing.T
	random     *rand.Rand
	kernel     *kernel
	group      *core.Group
	conns      []*conn
	tight      bool // limits are low enough to be hit
	undo       []func()
	background sync.WaitGroup
	busy       [writers]sync.Mutex
}

func simulate(t *testing.T, seed uint64, listener net.Listener) {
	random := rand.New(rand.NewPCG(seed, 1))
	s := &simulation{t: t, random: random, tight: random.IntN(5) == 0, kernel: &kernel{
		random: rand.New(rand.NewPCG(seed, 2)), sockets: map[int]*socket{}, pollers: map[*poller]bool{},
		faultRate: 0.3 * random.Float64(),
	}}
	for id := range 1 + random.IntN(4) {
		s.conns = append(s.conns, &conn{socket: &socket{id: id, room: random.IntN(30_000)}})
	}
	s.start(listener)
	for range 10 + random.IntN(80) {
		s.step(s.conns[random.IntN(len(s.conns))])
		if random.IntN(3) == 0 {
			synctest.Wait()
		}
	}
	s.end()
	assert.Empty(t, s.kernel.violations)
	assert.Empty(t, s.kernel.pollers, "pollers left open")
	assert.Zero(t, s.group.Stats().Channels)
	for _, c := range s.conns {
		s.judge(c)
	}
}

func (s *simulation) start(listener net.Listener) {
	options := []core.Option{
		core.WithLoops(1 + s.random.IntN(2)), core.WithScribbling(s.random.IntN(2) == 0),
		core.WithLogger(slog.New(slog.DiscardHandler)), core.WithWatermarks(500, 2000),
		core.WithReadLimit(s.random.IntN(20_000)), core.WithHalfClose(s.random.IntN(2) == 0),
	}
	if s.tight {
		options = append(options, core.WithMaxBacklog(20_000), core.WithBacklogBudget(40_000), core.WithStallTimeout(50*time.Millisecond))
	}
	var err error
	s.group, err = core.NewGroup(readiness.Transport{Name: "simulated", NewPoller: s.kernel.newPoller, Syscalls: s.kernel}, options...)
	require.NoError(s.t, err)
	decodes := s.random.IntN(2) == 0
	_, err = s.group.AdoptListener(context.Background(), listener, func(ch *core.Channel) error {
		c := s.conns[ch.RemoteAddr().(*net.TCPAddr).Port]
		defer c.channel.Store(ch)
		if decodes {
			return ch.Pipeline().Add(&trickler{}, c)
		}
		return ch.Pipeline().Add(c)
	})
	require.NoError(s.t, err)
}

func (s *simulation) size() int { return s.random.IntN(1 << s.random.IntN(16)) }

func (s *simulation) step(c *conn) {
	ch := c.channel.Load()
	if ch == nil {
		s.connect(c)
		return
	}
	switch roll := s.random.IntN(100); {
	case roll < 35:
		s.write(c, ch)
	case roll < 60:
		s.actAsPeer(c)
	case roll < 72:
		s.changePipeline(c, ch)
	case roll < 76:
		s.undo = append(s.undo, ch.Pause())
	case roll < 79:
		s.undo = append(s.undo, ch.Hold())
	case roll < 82:
		s.stall(ch.Loop())
	case roll < 90 && len(s.undo) > 0:
		s.undo[s.random.IntN(len(s.undo))]()
	case roll < 92:
		s.background.Go(func() { _ = s.group.RebuildSelectors(context.Background()) })
	case roll < 94:
		ch.Flush()
	case roll < 97:
		time.Sleep(time.Duration(s.random.IntN(100)) * time.Millisecond)
	default:
		s.close(c, ch)
	}
}

func (s *simulation) connect(c *conn) {
	if c.sent == nil {
		c.sent = []byte{}
		s.kernel.change(func() { s.kernel.waiting = append(s.kernel.waiting, c.socket) })
	}
	time.Sleep(10 * time.Millisecond)
}

func (s *simulation) onLoop(ch *core.Channel, task func()) {
	assert.NoError(s.t, ch.Loop().Execute(task))
}

// stall holds a loop in a task, so that operations pile up behind it.
func (s *simulation) stall(loop core.EventLoop) {
	release := make(chan struct{})
	assert.NoError(s.t, loop.Execute(func() { <-release }))
	s.undo = append(s.undo, sync.OnceFunc(func() { close(release) }))
}

func (s *simulation) write(c *conn, ch *core.Channel) {
	writer, size, withFuture := s.random.IntN(writers), s.size(), s.random.IntN(2) == 0
	write := func() {
		s.busy[writer].Lock()
		defer s.busy[writer].Unlock()
		c.write(writer, size, func(frame []byte) (*core.Future[struct{}], error) {
			if withFuture {
				return ch.Send(frame), nil
			}
			return nil, ch.Write(frame)
		})
	}
	switch writer {
	case loopWriter:
		s.onLoop(ch, write)
	case 1:
		write()
	default:
		s.background.Go(write)
	}
}

func (s *simulation) actAsPeer(c *conn) {
	roll, size := s.random.IntN(100), s.size()
	s.kernel.change(func() {
		switch socket := c.socket; {
		case socket.wasReset:
		case roll < 50:
			socket.room, socket.unacked = socket.room+size, max(socket.unacked-size, 0)
		case socket.peerFIN:
		case roll < 92:
			for range size {
				c.sent = append(c.sent, byte(len(c.sent)%251))
			}
			socket.inbound = append(socket.inbound, c.sent[len(c.sent)-size:]...)
		case roll < 98:
			c.ending.Store(true)
			socket.peerFIN = true
		default:
			c.ending.Store(true)
			c.harmed.Store(true)
			socket.wasReset = true
		}
	})
}

func (s *simulation) changePipeline(c *conn, ch *core.Channel) {
	newHandler := func() core.Handler {
		switch track := (tracked{c}); s.random.IntN(3) {
		case 0:
			return &struct {
				tracked
				splitter
			}{tracked: track}
		case 1:
			return &struct {
				tracked
				batcher
			}{tracked: track}
		default:
			return track
		}
	}
	handler, which := newHandler(), s.random.IntN(1000)
	withContext := func(use func(*core.Context)) {
		s.onLoop(ch, func() {
			if len(c.extras) > 0 {
				use(c.extras[which%len(c.extras)])
			}
		})
	}
	switch s.random.IntN(6) {
	case 0:
		_ = ch.Pipeline().Add(handler)
	case 1:
		s.onLoop(ch, func() { _ = ch.Pipeline().AddFirst(handler) })
	case 2:
		withContext((*core.Context).Remove)
	case 3:
		withContext(func(ctx *core.Context) { _ = ctx.Replace(handler) })
	case 4:
		withContext(func(ctx *core.Context) { _ = ctx.AddBefore(handler) })
	default:
		resume := func() {}
		withContext(func(ctx *core.Context) { resume = ctx.PauseWrites() })
		s.undo = append(s.undo, func() { _ = ch.Loop().Execute(func() { resume() }) })
	}
}

var errSimulated = errors.New("simulated")

func (s *simulation) close(c *conn, ch *core.Channel) {
	var closing func()
	switch roll := s.random.IntN(10); {
	case roll < 5:
		closing = func() { ch.Close() }
	case roll < 8:
		closing = ch.CloseWrite
	case roll < 9:
		c.harmed.Store(true)
		closing = func() { ch.Abort(errSimulated) }
	default:
		c.harmed.Store(true)
		closing = func() { _, _ = ch.Schedule(0, func() { panic(errSimulated) }) }
	}
	act := func() {
		c.ending.Store(true)
		closing()
	}
	if s.random.IntN(2) == 0 {
		act()
	} else {
		s.onLoop(ch, act)
	}
}

// end shuts the group down: at rest, in mid-flight, or without any time.
func (s *simulation) end() {
	manner := s.random.IntN(5)
	if manner < 2 {
		s.unblock()
		s.judgeAtRest()
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Hour)
	defer cancel()
	for _, c := range s.conns {
		c.ending.Store(true)
		if manner == 4 {
			c.harmed.Store(true)
			cancel()
		}
	}
	result := make(chan error)
	go func() { result <- s.group.Shutdown(ctx) }()
	if s.random.IntN(2) == 0 {
		synctest.Wait()
	}
	s.unblock()
	if err := <-result; manner != 4 && (!s.tight || !errors.Is(err, core.ErrStalled)) && !s.anyHarmed(err) {
		assert.NoError(s.t, err, "shutdown")
	}
	<-s.group.Terminated().Done()
	synctest.Wait()
}

// anyHarmed excuses a stall: a peer that has reset acknowledges nothing more.
func (s *simulation) anyHarmed(err error) bool {
	for _, c := range s.conns {
		if c.socket.wasReset && errors.Is(err, core.ErrStalled) {
			return true
		}
	}
	return false
}

// unblock ends every pause, hold and stall, and has the peers take everything.
func (s *simulation) unblock() {
	for _, undo := range s.undo {
		undo()
	}
	s.background.Wait()
	for range 5 {
		s.kernel.change(func() {
			for _, c := range s.conns {
				c.socket.room, c.socket.unacked = 1<<30, 0
			}
		})
		time.Sleep(2 * time.Second)
	}
	synctest.Wait()
}

// judgeAtRest finds lost wakeups: an undisturbed channel has nothing left over.
func (s *simulation) judgeAtRest() {
	for _, c := range s.conns {
		ch := c.channel.Load()
		if !assert.Equal(s.t, c.sent != nil, ch != nil, "accepted") || ch == nil || c.ending.Load() || !ch.Active() {
			continue
		}
		_, err := core.Submit(ch.Loop(), func() (struct{}, error) {
			assert.Len(s.t, c.received, len(c.sent), "input at rest")
			assert.Zero(s.t, ch.Backlog(), "backlog at rest")
			assert.True(s.t, ch.Writable() && !c.unwritable, "writable at rest")
			return struct{}{}, nil
		}).Wait(context.Background())
		assert.NoError(s.t, err)
	}
}

func (s *simulation) judge(c *conn) {
	t, ch := s.t, c.channel.Load()
	if ch == nil {
		return
	}
	assert.Empty(t, c.violations)
	assert.Contains(t, c.events, "inactive")
	assert.True(t, c.socket.closed, "descriptor left open")
	assert.True(t, bytes.HasPrefix(c.sent, c.received), "input is damaged")
	if c.sawEOF {
		assert.Len(t, c.received, len(c.sent), "EOF overtook input")
	}
	_, cause := ch.Closed().Wait(context.Background())
	if !c.harmed.Load() && !s.tight {
		assert.NoError(t, cause, "close cause")
	}
	whole, torn, err := c.onWire()
	assert.NoError(t, err)
	assert.False(t, torn && cause == nil, "a clean close tore a frame")
	for writer, messages := range c.messages {
		for i, m := range messages {
			arrived := i < whole[writer]
			assert.False(t, m.owed && !arrived && cause == nil, "frame %d of writer %d was lost in silence", i, writer)
			if m.future != nil && assert.EqualValues(t, 1, m.completions.Load(), "completions") {
				_, err := m.future.Wait(context.Background())
				assert.False(t, err == nil && !arrived, "frame %d of writer %d succeeded unsent", i, writer)
				assert.False(t, err != nil && arrived && cause == nil, "frame %d of writer %d was sent, yet failed: %v", i, writer, err)
			}
		}
	}
}
