//go:build unix

package main

import (
	"io"
	"net"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/examples/internal/servertest"
	"github.com/gyre/gyre/transport"
)

func TestMain(m *testing.M) { servertest.Main(m) }

func TestProgram(t *testing.T) {
	t.Logf("main is at %p", main) // linked in, so that a change to it clears the test cache
	program := servertest.Build(t)

	t.Run("prints its address and echoes", func(t *testing.T) {
		echo := servertest.Run(t, program)
		assert.Regexp(t, "^"+transport.Default().Info().Name+`: listening on 127\.0\.0\.1:[1-9]\d*$`, echo.Banner)
		conn := servertest.Dial(t, echo.Addr)
		servertest.Send(t, conn, "hello\x00\xff")
		require.NoError(t, conn.CloseWrite())
		got, err := io.ReadAll(conn)
		require.NoError(t, err)
		assert.Equal(t, "hello\x00\xff", string(got))
	})

	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		t.Run("drains when "+signal.String(), func(t *testing.T) {
			echo := servertest.Run(t, program)
			conn := servertest.Dial(t, echo.Addr)
			sent := fill(t, conn)
			require.NoError(t, echo.Signal(signal))
			require.Eventually(t, func() bool { return refuses(echo.Addr) }, servertest.Patience, time.Millisecond)

			got, err := io.ReadAll(conn)
			require.NoError(t, err, "the stream must end with FIN, not a reset")
			assert.Greater(t, len(got), readLimit, "the backlog must arrive")
			assert.True(t, strings.HasPrefix(sent, string(got)), "the echo differs from what was sent")
			require.NoError(t, conn.Close())
			stderr, err := echo.Wait()
			assert.NoError(t, err)
			assert.Empty(t, stderr)
		})
	}

	t.Run("explains bad arguments", func(t *testing.T) {
		for want, args := range map[string][]string{
			"give the address with -addr": {"127.0.0.1:0"},
			"missing port":                {"-addr", "127.0.0.1"},
		} {
			output, err := exec.CommandContext(servertest.Context(t), program, args...).CombinedOutput()
			assert.EqualError(t, err, "exit status 1")
			assert.Contains(t, string(output), want)
		}
	})
}

// readLimit is the backlog at which a server stops reading.
const readLimit = 1 << 20

// fill writes without reading until the server holds a backlog, and returns
// what it wrote. Only a stall shows that, so it waits for one.
func fill(t *testing.T, conn *net.TCPConn) string {
	// With small buffers here, little of what was written can still be unread.
	require.NoError(t, conn.SetWriteBuffer(64<<10))
	var sent strings.Builder
	piece := strings.Repeat("0123456789abcdefghijklmnopqrstuvwxyz\n", 2000)
	for giveUp := time.Now().Add(servertest.Patience); time.Now().Before(giveUp); {
		require.NoError(t, conn.SetWriteDeadline(time.Now().Add(200*time.Millisecond)))
		n, err := io.WriteString(conn, piece)
		sent.WriteString(piece[:n])
		require.Less(t, sent.Len(), 256<<20, "the server never stopped reading")
		if n == 0 && err != nil && sent.Len() > 2*readLimit {
			break
		}
	}
	return sent.String()
}

func refuses(addr string) bool {
	conn, err := net.Dial("tcp", addr)
	if err == nil {
		_ = conn.Close()
	}
	return err != nil
}
