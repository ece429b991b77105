// Package servertest runs the example servers for their tests, in the test's own
// process or as the real program.
package servertest

import (
	"bytes"
	"context"
	"io"
	"net"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/examples/internal/server"
	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/transport"
)

// Patience is how long a test waits for anything before it fails.
var Patience = testenv.Scaled(time.Minute)

// Context returns a context that ends with the test, or after Patience.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	return ctx
}

// Group returns a group of two loops that scribbles over lent bytes, unless the
// options say otherwise. It must shut down cleanly when the test ends.
func Group(t testing.TB, options ...core.Option) *core.Group {
	t.Helper()
	defaults := []core.Option{core.WithLoops(2), core.WithScribbling(true)}
	group, err := core.NewGroup(transport.Default(), append(defaults, options...)...)
	require.NoError(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), Patience)
		defer cancel()
		assert.NoError(t, group.Shutdown(ctx))
	})
	return group
}

// Start runs an example on a new [Group] and a free loopback port.
func Start(t testing.TB, listen server.Listen, options ...core.Option) (addr string, group *core.Group) {
	t.Helper()
	group = Group(t, options...)
	bound, err := listen(Context(t), group, "127.0.0.1:0")
	require.NoError(t, err)
	return bound.String(), group
}

// Dial returns a connection that times out after Patience and ends with the test.
func Dial(t testing.TB, addr string) *net.TCPConn {
	t.Helper()
	conn, err := net.DialTimeout("tcp", addr, Patience)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(Patience)))
	return conn.(*net.TCPConn)
}

// Send writes text.
func Send(t testing.TB, w io.Writer, text string) {
	t.Helper()
	_, err := io.WriteString(w, text)
	require.NoError(t, err)
}

// Expect reads as many bytes as want has, and fails the test if they differ.
func Expect(t testing.TB, r io.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	n, err := io.ReadFull(r, got)
	require.NoError(t, err, "after reading %.200q", got[:n])
	require.Equal(t, want, string(got))
}

// Tool returns a function that runs an installed program with the given input,
// and returns its standard output. It skips the test if the program is missing.
func Tool(t testing.TB, name string) (run func(input string, args ...string) string) {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		t.Skipf("%s is not installed", name)
	}
	return func(input string, args ...string) string {
		t.Helper()
		var complaints bytes.Buffer
		cmd := exec.CommandContext(Context(t), path, args...)
		cmd.Stdin, cmd.Stderr = bytes.NewBufferString(input), &complaints
		output, err := cmd.Output()
		require.NoError(t, err, "%s %q printed:\n%s%s", name, args, output, &complaints)
		return string(output)
	}
}
