package core_test

import (
	"errors"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

// scripted is a transport whose poller the test plays.
type scripted struct {
	core.Transport
	misbehave func() (early bool, err error)
	dispatch  func() // makes every wait find I/O
	failAt    int32

	made, released, rebuilds, waits atomic.Int32
}

func (*scripted) Info() core.TransportInfo { return core.TransportInfo{Name: "scripted"} }

func (s *scripted) NewLoop(loop *core.Loop) (core.Driver, error) {
	if s.made.Add(1) == s.failAt {
		return nil, errors.New("out of pollers")
	}
	return &scriptedLoop{Loop: loop, s: s, woken: make(chan struct{}, 1)}, nil
}

type scriptedLoop struct {
	*core.Loop
	s     *scripted
	woken chan struct{}
}

func (l *scriptedLoop) Wait(timeout time.Duration) (int, error) {
	l.s.waits.Add(1)
	if l.s.dispatch != nil {
		return 1, nil
	}
	if l.s.misbehave != nil {
		if early, err := l.s.misbehave(); early {
			return 0, err
		}
	}
	if timeout < 0 {
		timeout = time.Hour
	}
	select {
	case <-l.woken:
	case <-time.After(timeout):
	}
	return 0, nil
}

func (l *scriptedLoop) Wake() {
	select {
	case l.woken <- struct{}{}:
	default:
	}
}

func (l *scriptedLoop) Dispatch()      { l.s.dispatch() }
func (l *scriptedLoop) Rebuild() error { l.s.rebuilds.Add(1); return nil }
func (l *scriptedLoop) Release() error { l.s.released.Add(1); return nil }

func (*scriptedLoop) Attach(io.Closer, core.Link) (core.Endpoint, error) {
	return nil, errors.ErrUnsupported
}

func (*scriptedLoop) AttachListener(net.Listener, core.ListenerLink) (core.Acceptor, error) {
	return nil, errors.ErrUnsupported
}

func startScripted(t *testing.T, s *scripted, options ...core.Option) (*core.Group, *logBuffer) {
	logs := &logBuffer{}
	group, err := core.NewGroup(s, append(options, core.WithLoops(1), logs.option())...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, group.Shutdown(patient(t))) })
	return group, logs
}

func TestSpinningPollerIsRebuiltAt512(t *testing.T) {
	for spins, rebuilds := range map[int32]int64{511: 0, 512: 1} {
		synctest.Test(t, func(t *testing.T) {
			s := &scripted{}
			s.misbehave = func() (bool, error) { return s.waits.Load() <= spins, nil }
			group, _ := startScripted(t, s)
			synctest.Wait()
			assert.Equal(t, rebuilds, group.Stats().Rebuilds)
		})
	}
}

func TestBrokenPollerNeitherSpinsNorStopsTasks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &scripted{misbehave: func() (bool, error) { return true, errors.New("bad descriptor") }}
		group, logs := startScripted(t, s)
		time.Sleep(time.Second)
		_, err := core.Submit(group, func() (int, error) { return 0, nil }).Wait(patient(t))
		require.NoError(t, err)
		assert.InDelta(t, 10, s.rebuilds.Load(), 5)
		assert.Equal(t, 1, strings.Count(logs.String(), "bad descriptor"))
	})
}

func TestIORatioBudgetsTasksByTheTimeOfIO(t *testing.T) {
	// I/O takes 640 ms and a task 1 ms; the clock is read every 64 tasks.
	for ratio, want := range map[int]int{50: 640, 20: 2560, 80: 192, 99: 64, 100: 3000} {
		synctest.Test(t, func(t *testing.T) {
			ran, start := 0, make(chan struct{})
			perTurn := make(chan int, 1000)
			group, _ := startScripted(t, &scripted{dispatch: func() {
				<-start
				perTurn <- ran
				time.Sleep(640 * time.Millisecond)
			}}, core.WithIORatio(ratio))
			synctest.Wait()
			for range 3000 {
				require.NoError(t, group.Execute(func() { ran++; time.Sleep(time.Millisecond) }))
			}
			close(start)
			<-perTurn
			assert.Equal(t, want, <-perTurn, "ratio %d", ratio)
			for <-perTurn < 3000 {
			}
		})
	}
}

func TestFailedGroupUndoesItsEarlierLoops(t *testing.T) {
	s := &scripted{failAt: 3}
	_, err := core.NewGroup(s, core.WithLoops(4), core.WithQuietPeriod(time.Hour))
	require.ErrorContains(t, err, "loop 3 of 4: out of pollers")
	assert.EqualValues(t, 2, s.released.Load())
}
