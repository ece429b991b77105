package servertest

import (
	"bufio"
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Build compiles the example in the current directory with the test's own build
// tags, and returns the program's path.
func Build(t testing.TB) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "example.exe")
	args := []string{"build", "-buildvcs=false", "-ldflags=-s -w", "-o", path}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range info.Settings {
			if setting.Key == "-tags" {
				args = append(args, "-tags", setting.Value)
			}
		}
	}
	output, err := exec.CommandContext(t.Context(), "go", args...).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return path
}

// A Process is a running example.
type Process struct {
	*os.Process
	// Banner is the first line that it printed, and Addr the address in that.
	Banner, Addr string

	cmd        *exec.Cmd
	complaints bytes.Buffer
}

// Run starts a built example on a free loopback port, and returns once it
// listens. It is killed when the test ends, or after Patience.
func Run(t testing.TB, path string, args ...string) *Process {
	t.Helper()
	p := &Process{cmd: exec.CommandContext(Context(t), path, append([]string{"-addr", "127.0.0.1:0"}, args...)...)}
	p.cmd.Stderr = &p.complaints
	output, err := p.cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, p.cmd.Start())
	p.Process = p.cmd.Process
	t.Cleanup(func() { _, _ = p.Wait() }) // the context has killed it by now

	line, _ := bufio.NewReader(output).ReadString('\n')
	p.Banner = strings.TrimSpace(line)
	var listening bool
	if _, p.Addr, listening = strings.Cut(p.Banner, "listening on "); !listening {
		_ = p.Kill()
		stderr, err := p.Wait()
		t.Fatalf("the example did not start (%v), and printed:\n%s%s", err, line, stderr)
	}
	return p
}

// Wait waits for the process to end. It returns its standard error, and an error
// unless its status was zero.
func (p *Process) Wait() (stderr string, err error) {
	err = p.cmd.Wait()
	return p.complaints.String(), err
}
