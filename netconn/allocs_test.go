//go:build !race

package netconn_test

import (
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/internal/testenv"
)

// The race detector makes pools drop items, so this cannot run under it.
func TestRoundTripAllocatesNothing(t *testing.T) {
	conn, peer := accepted(t, newGroup(t), nil)
	message := make([]byte, 512)
	pass := func(from io.Writer, to io.Reader) {
		_, err := from.Write(message)
		require.NoError(t, err)
		_, err = io.ReadFull(to, message)
		require.NoError(t, err)
	}
	assert.LessOrEqual(t, testing.AllocsPerRun(200, func() {
		pass(peer, conn)
		pass(conn, peer)
	}), 2*testenv.AllocsPerWake(), "the loop is woken for the write, and when it has been sent")
}
