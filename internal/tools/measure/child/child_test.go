package child

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gyre/gyre/internal/testenv"
)

const (
	double Op[int, int]   = "double"
	cores  Op[None, int]  = "cores"
	crash  Op[None, None] = "crash"
	hang   Op[None, None] = "hang"
)

func TestMain(m *testing.M) {
	if os.Getenv("CHILD_TEST") == "" {
		goleak.VerifyTestMain(m)
	}
	Serve(
		double.Handle(func(n int) (int, error) {
			if fmt.Print("chatter"); n < 0 {
				return 0, errors.New("negative")
			}
			return 2 * n, nil
		}),
		cores.Handle(func(None) (int, error) { return runtime.NumCPU(), nil }),
		crash.Handle(func(None) (None, error) { panic("\x1b[2Jboom") }),
		hang.Handle(func(None) (None, error) { select {} }),
	)
}

func start(t *testing.T, cpus []int) *Process {
	self, err := os.Executable()
	require.NoError(t, err)
	p, err := Start(Command{Path: self, Env: []string{"CHILD_TEST=1", "GORACE=atexit_sleep_ms=0"}, CPUs: cpus})
	require.NoError(t, err)
	t.Cleanup(p.Kill)
	return p
}

func TestCallsPassThroughOtherOutput(t *testing.T) {
	p := start(t, nil)
	n, err := double.Call(t.Context(), p, 21)
	require.NoError(t, err)
	assert.Equal(t, 42, n)
	_, err = double.Call(t.Context(), p, -1)
	assert.EqualError(t, err, "negative")
	output, _ := p.Output()
	assert.Equal(t, "chatterchatter", output)
}

func TestACrashIsReportedQuoted(t *testing.T) {
	_, err := crash.Call(t.Context(), start(t, nil), None{})
	assert.ErrorContains(t, err, `panic: \x1b[2Jboom`)
}

func TestChildEndsWithItsInputDuringACall(t *testing.T) {
	p := start(t, nil)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := hang.Call(ctx, p, None{})
	require.ErrorIs(t, err, context.Canceled)
	require.NoError(t, p.input.Close())
	select {
	case <-p.Exited():
	case <-time.After(testenv.Scaled(30 * time.Second)):
		t.Fatal("the child outlived its input")
	}
}

func TestPinningHoldsOnlyTheChild(t *testing.T) {
	before := Pinnable()
	if len(before) < 2 {
		t.Skip("needs two CPUs and an OS that pins")
	}
	p := start(t, before[1:2])
	n, err := cores.Call(t.Context(), p, None{})
	require.NoError(t, err)
	assert.Equal(t, 1, n)
	assert.Equal(t, before, Pinnable())
	cpu, err := p.CPU()
	require.NoError(t, err)
	assert.Positive(t, cpu)
}
