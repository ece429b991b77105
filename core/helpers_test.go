package core_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	t.Cleanup(cancel)
	return ctx
}

// elsewhere runs work on another goroutine, and waits for it.
func elsewhere(work func()) {
	var wg sync.WaitGroup
	wg.Go(work)
	wg.Wait()
}

// outcome is the error of a future, which is ErrOnLoop while a looptest one is
// incomplete.
func outcome[T any](future *core.Future[T]) error {
	_, err := future.Wait(context.Background())
	return err
}

func with(handlers ...core.Handler) core.Initializer {
	return func(ch *core.Channel) error { return ch.Pipeline().Add(handlers...) }
}

func newExecutors(t *testing.T, options ...core.Option) *core.Group {
	group, err := core.NewExecutorGroup(options...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, group.Shutdown(patient(t))) })
	return group
}

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func (b *logBuffer) option() core.Option {
	return core.WithLogger(slog.New(slog.NewTextHandler(b, nil)))
}

func newLoggedLoop(t *testing.T, options ...core.Option) (*looptest.Loop, *logBuffer) {
	logs := &logBuffer{}
	return looptest.NewLoop(t, append(options, logs.option())...), logs
}

// journal notes the events that reach it, and passes them on.
type journal struct {
	events []string
	c      *core.Context
}

func (j *journal) note(format string, args ...any) {
	j.events = append(j.events, fmt.Sprintf(format, args...))
}

func (j *journal) take() []string {
	events := j.events
	j.events = nil
	return events
}

func (j *journal) OnAdded(c *core.Context)                { j.c = c; j.note("added") }
func (j *journal) OnActive(*core.Context)                 { j.note("active") }
func (j *journal) OnRead(c *core.Context, msg any)        { j.note("read %v", msg); c.FireRead(msg) }
func (j *journal) OnEOF(c *core.Context)                  { j.note("EOF"); c.FireEOF() }
func (j *journal) OnEvent(c *core.Context, event any)     { j.note("event %v", event); c.FireEvent(event) }
func (j *journal) OnError(c *core.Context, err error)     { j.note("error"); c.FireError(err) }
func (j *journal) OnWritability(_ *core.Context, ok bool) { j.note("writable %v", ok) }
func (j *journal) OnResume(*core.Context)                 { j.note("resume") }
func (j *journal) OnShutdown(*core.Context)               { j.note("shutdown") }
func (j *journal) OnInactive(*core.Context)               { j.note("inactive") }
func (j *journal) OnRemoved(*core.Context)                { j.note("removed") }

// encoder is a WriteHandler made of a function.
type encoder func(c *core.Context, msg any) error

func (e encoder) OnWrite(c *core.Context, msg any) error { return e(c, msg) }

// bracket encodes each message as three writes.
var bracket = encoder(func(c *core.Context, msg any) error {
	c.Write("[")
	c.Write(msg)
	c.Write("]")
	return nil
})

var echo = core.OnMessage(func(c *core.Context, in *core.Buffer) { c.Write(in) })
