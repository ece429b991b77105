package main

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAReportReachesTheReaderOfANamedPipe(t *testing.T) {
	path, read := filepath.Join(t.TempDir(), "pipe"), make(chan []byte, 1)
	require.NoError(t, syscall.Mkfifo(path, 0o600))
	go func() {
		content, _ := os.ReadFile(path)
		if read <- content; len(content) == 0 {
			_, _ = os.ReadFile(path) // or the command would wait for ever
		}
	}()
	status, _, stderr := gyre(t.Context(), "compare", "-transports", "epoll", "-workload", "echo", "-conns", "1", "-duration", "10ms", "-json", path)
	require.Zero(t, status, stderr)
	assert.Contains(t, string(<-read), `"version"`)
}
