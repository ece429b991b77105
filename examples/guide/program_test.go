//go:build unix

package main

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/examples/internal/servertest"
)

func TestProgramTakesFlagsAndEndsOnSIGTERM(t *testing.T) {
	guide := servertest.Run(t, servertest.Build(t), "-loops", "1")
	assert.NotEqual(t, "127.0.0.1:7003", guide.Addr, "-addr must replace the default")
	conn := servertest.Dial(t, guide.Addr)
	servertest.Send(t, conn, "hello\r\n")
	servertest.Expect(t, conn, "HELLO\n")
	require.NoError(t, conn.Close())

	require.NoError(t, guide.Signal(syscall.SIGTERM))
	stderr, err := guide.Wait()
	assert.NoError(t, err)
	assert.Empty(t, stderr)
}
