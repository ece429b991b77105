//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package readiness_test

// This file owns the course of one simulated case: its setting, its script and
// the judgement at its end.

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/internal/invariants"
	"github.com/gyre/gyre/internal/testcert"
	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/transport/internal/readiness"
)

var (
	firstSeed = flag.Uint64("sim.seed", 1, "the simulation's first seed")
	seedCount = flag.Uint64("sim.cases", 500, "how many seeds the simulation runs")
)

// TestSimulation drives core, TLS, decoders and the socket layer through random
// lives against a faulty kernel, in virtual time. A seed fixes the script; the
// goroutines' interleaving is the scheduler's, so repeat a seed with -count.
func TestSimulation(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { require.NoError(t, listener.Close()) }()
	shared := props{sharedListener{listener.(*net.TCPListener)}, newArchive(t), testcert.New(t)}
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		hung := time.AfterFunc(testenv.Scaled(2*time.Minute), func() { panic(fmt.Sprintf("the simulation hangs: -sim.seed=%d", seed)) })
		synctest.Test(t, func(t *testing.T) {
			defer func() {
				if t.Failed() {
					t.Logf("repeat with -sim.seed=%d -sim.cases=1", seed)
				}
			}()
			simulate(t, seed, shared)
		})
		hung.Stop()
	}
}

// props are what all the cases use, and none changes.
type props struct {
	listener  net.Listener
	archive   *archive
	authority *testcert.Authority
}

// sharedListener gives each case a descriptor to watch. Nothing connects to it.
type sharedListener struct{ *net.TCPListener }

func (sharedListener) Close() error { return nil }

type simulation struct {
	props
	t        *testing.T
	random   *rand.Rand
	kernel   *kernel
	group    *core.Group
	loops    atomic.Pointer[[]core.EventLoop]
	everyone *core.ChannelSet
	conns    []*conn
	secure   *handler.TLS // nil if the connections are plain
	tight    bool         // limits are low enough to be hit

	background, handshakes sync.WaitGroup

	undoMu sync.Mutex
	undo   []func()
	undone bool // the script has ended, so nothing is kept for later
}

func simulate(t *testing.T, seed uint64, shared props) {
	random := rand.New(rand.NewPCG(seed, 1))
	s := &simulation{props: shared, t: t, random: random, tight: random.IntN(5) == 0, everyone: core.NewChannelSet(core.WaitForSlow)}
	s.kernel = newKernel(rand.New(rand.NewPCG(seed, 2)), 0.3*random.Float64(), s.checkInvariants)
	for id := range 1 + random.IntN(3) {
		c := &conn{peer: peer{kernel: s.kernel, socket: &socket{id: id, room: random.IntN(30_000)}}}
		c.messages, c.taken = map[uint32]*message{}, func() int { return s.kernel.takenFrom(c.socket) }
		s.conns = append(s.conns, c)
	}
	s.start()
	for range 10 + random.IntN(100) {
		s.step(s.conns[random.IntN(len(s.conns))])
		if random.IntN(3) == 0 {
			synctest.Wait()
		}
	}
	s.end()
	assert.Empty(t, s.kernel.violations)
	assert.Empty(t, s.kernel.pollers, "pollers left open")
	stats, held := s.group.Stats(), s.group.MemoryStats()
	assert.Equal(t, [4]int64{}, [4]int64{stats.Channels, held.InputHeld, held.OutputHeld, int64(s.everyone.Len())}, "channels, input, output and members left")
	for _, c := range s.conns {
		if err := s.judge(c); err != nil {
			t.Errorf("connection %d (TLS: %v, tight: %v): %v\n%s", c.socket.id, s.secure != nil, s.tight, err, strings.Join(c.journal, "\n"))
		}
	}
}

// checkInvariants runs between two turns of a loop, on that loop.
func (s *simulation) checkInvariants() error {
	if loops := s.loops.Load(); loops != nil {
		return invariants.Check((*loops)[slices.IndexFunc(*loops, core.EventLoop.InEventLoop)])
	}
	return nil
}

func (s *simulation) start() {
	options := []core.Option{
		core.WithLoops(1 + s.random.IntN(2)), core.WithScribbling(s.random.IntN(2) == 0),
		core.WithLogger(slog.New(slog.DiscardHandler)), core.WithWatermarks(500, 2000),
		core.WithReadLimit(s.random.IntN(20_000)), core.WithHalfClose(s.random.IntN(2) == 0),
	}
	if s.tight {
		options = append(options, core.WithMaxBacklog(20_000), core.WithBacklogBudget(40_000), core.WithInputBudget(30_000), core.WithStallTimeout(50*time.Millisecond))
	}
	var err error
	if s.random.IntN(6) == 0 {
		s.secure, err = handler.NewTLS(s.authority.Server(), handler.WithHandshakeTimeout(time.Minute))
		require.NoError(s.t, err)
	}
	s.group, err = core.NewGroup(readiness.Transport{Name: "simulated", NewPoller: s.kernel.newPoller, Syscalls: s.kernel}, options...)
	require.NoError(s.t, err)
	s.loops.Store(new(slices.Collect(s.group.Loops())))
	for _, c := range s.conns {
		for range s.random.IntN(3) {
			c.extras = append(c.extras, extra{handler: s.newExtra(c, true)})
		}
	}
	_, err = s.group.AdoptListener(context.Background(), s.listener, s.initialize)
	require.NoError(s.t, err)
}

func (s *simulation) initialize(ch *core.Channel) error {
	c := s.conns[ch.RemoteAddr().(*net.TCPAddr).Port]
	defer c.channel.Store(ch)
	var handlers []core.Handler
	if s.secure != nil {
		handlers = append(handlers, s.secure.Server())
	}
	handlers = append(handlers, encodeParcels())
	for _, e := range c.extras {
		c.record("start with %T %[1]p", e.handler)
		handlers = append(handlers, e.handler)
	}
	s.everyone.Add(ch)
	return ch.Pipeline().Add(append(handlers, c)...)
}

func (s *simulation) size() int { return s.random.IntN(1 << s.random.IntN(16)) }

func (s *simulation) step(c *conn) {
	ch := c.channel.Load()
	if ch == nil {
		if !c.connected {
			c.connect(s)
		}
		time.Sleep(10 * time.Millisecond)
		return
	}
	switch roll := s.random.IntN(100); {
	case roll < 33:
		s.act(c, ch, s.write)
	case roll < 35:
		s.writeWhenThereIsRoom(c, ch)
	case roll < 59:
		s.actAsPeer(c)
	case roll < 73:
		s.act(c, ch, s.changePipeline)
	case roll < 77:
		s.act(c, ch, s.pause)
	case roll < 79:
		s.act(c, ch, s.hold)
	case roll < 81:
		s.stall(ch.Loop())
	case roll < 89:
		if undo, which := s.pendingUndos(), s.random.IntN(1000); len(undo) > 0 {
			undo[which%len(undo)]()
		}
	case roll < 90:
		s.background.Go(func() { _ = s.group.RebuildSelectors(context.Background()) })
	case roll < 91:
		s.act(c, ch, s.configure)
	case roll < 94:
		s.act(c, ch, s.flush)
	case roll < 97:
		time.Sleep(time.Duration(s.random.IntN(100)) * time.Millisecond)
	default:
		s.act(c, ch, s.close)
	}
}

func (s *simulation) pendingUndos() []func() {
	s.undoMu.Lock()
	defer s.undoMu.Unlock()
	return slices.Clone(s.undo)
}

func (s *simulation) onLoop(ch *core.Channel, task func()) {
	assert.NoError(s.t, ch.Loop().Execute(task))
}

// stall holds a loop in a task, so that operations pile up behind it.
func (s *simulation) stall(loop core.EventLoop) {
	release := make(chan struct{})
	assert.NoError(s.t, loop.Execute(func() { <-release }))
	s.later(func() { close(release) })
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
	forced := manner == 4
	for _, c := range s.conns {
		if c.ending.Store(true); forced {
			c.mayClose(true)
			cancel()
		}
	}
	for _, c := range s.conns {
		c.record("Shutdown, forced: %v", forced)
	}
	s.kernel.change(func() { s.kernel.hurried = forced })
	result := make(chan error)
	go func() { result <- s.group.Shutdown(ctx) }()
	if s.random.IntN(2) == 0 {
		synctest.Wait()
	}
	s.unblock()
	// A peer that has reset acknowledges nothing more, which is a stall.
	mayStall := s.tight || slices.ContainsFunc(s.conns, func(c *conn) bool { return c.socket.wasReset })
	err := <-result
	// Shutdown reports a channel that it had to abort with output unsent, for whichever limit.
	gaveUp := mayStall && errors.Is(err, core.ErrStalled) || s.tight && (errors.Is(err, core.ErrOverBudget) || errors.Is(err, core.ErrBacklogFull))
	<-s.group.Terminated().Done()
	// It also reports the writes that a channel which has failed leaves in a gate. TLS has gates too.
	leftInGate := err != nil && strings.Contains(err.Error(), "holding writes back") && slices.ContainsFunc(s.conns, func(c *conn) bool {
		ch := c.channel.Load()
		return ch != nil && ch.Err() != nil && (c.gated.Load() || s.secure != nil)
	})
	if !forced && !gaveUp && !leftInGate {
		assert.NoError(s.t, err, "shutdown")
	}
	s.kernel.change(func() { s.kernel.over = true })
	s.handshakes.Wait()
	synctest.Wait()
}

// unblock ends every pause, hold, gate and stall, and has the peers take everything.
func (s *simulation) unblock() {
	s.undoMu.Lock()
	s.undone = true
	s.undoMu.Unlock()
	for _, undo := range s.pendingUndos() {
		undo()
	}
	s.background.Wait()
	for range 5 {
		for _, c := range s.conns {
			c.take(1 << 29)
		}
		time.Sleep(2 * time.Second)
	}
	synctest.Wait()
}

// judgeAtRest finds lost wakeups: an undisturbed channel has nothing left over.
func (s *simulation) judgeAtRest() {
	for _, c := range s.conns {
		ch := c.channel.Load()
		if !assert.Equal(s.t, c.connected, ch != nil, "accepted") || ch == nil || c.ending.Load() || !ch.Active() {
			continue
		}
		_, err := core.Submit(ch.Loop(), func() (struct{}, error) {
			c.check(len(c.received) == len(c.sent), "input is left at rest")
			c.check(ch.Backlog() == 0, "a backlog is left at rest")
			c.check(ch.Writable() && !c.unwritable, "the channel is unwritable at rest")
			if s.secure == nil {
				err := c.judge(ending{stream: c.socket.wire, whole: true})
				c.check(err == nil, fmt.Sprint("at rest: ", err))
			}
			return struct{}{}, nil
		}).Wait(context.Background())
		assert.NoError(s.t, err)
	}
}

func (s *simulation) judge(c *conn) error {
	ch := c.channel.Load()
	if ch == nil {
		return nil
	}
	_, cause := ch.Closed().Wait(context.Background())
	panicked, _ := errors.AsType[*core.PanicError](cause)
	stream, clean := c.got()
	c.check(slices.Contains(c.events, "inactive"), "inactive never came")
	c.check(c.socket.closed, "the descriptor was left open")
	c.check(bytes.HasPrefix(c.sent, c.received), "the input is damaged")
	c.check(!c.sawEOF || len(c.received) == len(c.sent), "EOF overtook input")
	// A write that waits at a gate when a deferred close goes on is lost, which is an error.
	c.check(cause == nil || c.harmed() || s.tight || c.gated.Load() && c.deferred.Load(), "it closed with an error")
	c.check(panicked == nil || panicked.Value == errSimulated, "a handler panicked")
	c.check(cause != nil || clean || c.harmed() || s.secure != nil && !c.established, "it closed cleanly, but not for the peer")
	if len(c.faults) > 0 {
		return fmt.Errorf("%q; events: %q; cause: %v", c.faults, c.events, cause)
	}
	// A failure does not wait for a gate, so what is there is lost, but not in silence.
	whole := cause == nil && (clean || s.secure == nil) || clean && !c.gated.Load()
	e := ending{stream: stream, whole: whole, encrypted: s.secure != nil}
	if cause != nil {
		e.failedAt = c.harmedAt.Load()
	}
	if err := c.judge(e); err != nil {
		return fmt.Errorf("%w; cause: %v", err, cause)
	}
	return nil
}
