package conformance

import (
	"context"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/testenv"
)

const (
	// patience is the longest wait for something that must happen.
	patience = 10 * time.Second
	// glance is how long the suite watches for something that must not happen.
	// A slow machine can make that miss a fault, but never invent one.
	glance = 15 * time.Millisecond
	// caseLimit is when the watchdog gives a case up.
	caseLimit = 6 * patience
)

// A trial is one run of one case. It stands in for the testing.T, so that any
// goroutine may fail it, and so that one that hangs can be left behind.
type trial struct {
	transport core.Transport
	info      core.TransportInfo
	scale     float64
	log       logbook
	variant   variant
	layers
	// ctx ends with the case.
	ctx context.Context

	mu         sync.Mutex
	t          *testing.T // nil once the case is over
	skipped    string
	cleanups   []func()
	background sync.WaitGroup
}

func runCase(t *testing.T, transport core.Transport, c testCase, rule string) {
	info := transport.Info()
	if missing := info.Lacks & c.needs; missing != 0 {
		t.Skipf("%s declares that it lacks %v", info.Name, missing)
	}
	scale, err := testenv.TimeScale()
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	x := &trial{t: t, transport: transport, info: info, scale: scale, ctx: ctx}

	done := make(chan struct{})
	go func() {
		defer close(done)
		before := takeInventory()
		x.isolate(func() { c.run(x) })
		cancel()
		x.cleanUp()
		x.checkLeaks(before)
	}()
	select {
	case <-done:
	case <-time.After(x.scaled(caseLimit)):
		x.Errorf("the case hung for %v. Goroutines:\n%s", x.scaled(caseLimit), goroutineDump())
	}

	x.mu.Lock()
	defer x.mu.Unlock()
	x.t = nil
	if t.Failed() {
		t.Logf("%s breaks %s%s", info.Name, rule, x.log.summary())
	} else if x.skipped != "" {
		t.Skip(x.skipped)
	}
}

func goroutineDump() string {
	var dump strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&dump, 1) // a Builder never fails
	return dump.String()
}

// isolate runs step on a goroutine that FailNow may end.
func (x *trial) isolate(step func()) {
	var running sync.WaitGroup
	running.Go(func() {
		defer x.reportPanic()
		step()
	})
	running.Wait()
}

func (x *trial) reportPanic() {
	if value := recover(); value != nil {
		stack := make([]byte, 8<<10)
		x.Errorf("panic: %v\n%s", value, stack[:runtime.Stack(stack, false)])
	}
}

// Errorf fails the case, from any goroutine.
func (x *trial) Errorf(format string, args ...any) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.t != nil {
		x.t.Errorf(format, args...)
	}
}

// FailNow ends the calling goroutine, so loops use assert rather than require.
func (x *trial) FailNow() { runtime.Goexit() }

// test returns the case's testing.T, for libraries that need one.
func (x *trial) test() *testing.T {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.t
}

// skipOnThisMachine ends a case that the machine, not the transport, rules out.
func (x *trial) skipOnThisMachine(reason string) { x.skip("this machine " + reason) }

// skipOnThisTransport ends a case that needs an optional interface of the seam.
func (x *trial) skipOnThisTransport(reason string) { x.skip(x.info.Name + " " + reason) }

func (x *trial) skip(reason string) {
	x.mu.Lock()
	x.skipped = reason
	x.mu.Unlock()
	runtime.Goexit()
}

func (x *trial) cleanup(undo func()) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.cleanups = append(x.cleanups, undo)
}

func (x *trial) cleanUp() {
	x.mu.Lock()
	cleanups := x.cleanups
	x.mu.Unlock()
	for _, undo := range slices.Backward(cleanups) {
		x.isolate(undo)
	}
	x.background.Wait()
}

// spawn runs work beside the case, and returns a channel that closes after it.
func (x *trial) spawn(work func()) <-chan struct{} {
	done := make(chan struct{})
	x.background.Go(func() {
		defer close(done)
		defer x.reportPanic()
		work()
	})
	return done
}

// together runs count copies of work at once, and waits for them.
func (x *trial) together(count int, work func(i int)) {
	var all []<-chan struct{}
	for i := range count {
		all = append(all, x.spawn(func() { work(i) }))
	}
	for _, done := range all {
		<-done
	}
}

func (x *trial) has(capability core.Capability) bool { return x.info.Lacks&capability == 0 }

func (x *trial) scaled(d time.Duration) time.Duration { return time.Duration(float64(d) * x.scale) }

func (x *trial) deadline() time.Time { return x.after(patience) }

// limited returns the context for one call that must not take long.
func (x *trial) limited() context.Context {
	ctx, cancel := context.WithDeadline(x.ctx, x.deadline())
	x.cleanup(cancel)
	return ctx
}

func (x *trial) after(d time.Duration) time.Time { return time.Now().Add(x.scaled(d)) }
