package core_test

import (
	"context"
	"net"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport"
)

// failingDials is a transport whose dials fail as package net's would with cause.
type failingDials struct {
	core.Transport
	cause error
}

func (f failingDials) Dial(_ context.Context, network, _ string, _ core.SocketOptions) (net.Conn, error) {
	return nil, &net.OpError{Op: "dial", Net: network, Err: f.cause}
}

func TestADialThatTimesOutMatchesBothDeadlineErrors(t *testing.T) {
	for _, noticedFirst := range []error{os.ErrDeadlineExceeded, context.DeadlineExceeded} {
		group, err := core.NewGroup(failingDials{transport.Default(), noticedFirst}, core.WithLoops(1))
		require.NoError(t, err)
		_, err = group.Dial(patient(t), "tcp", "127.0.0.1:1", nil)
		assert.NoError(t, group.Shutdown(patient(t)))

		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
		require.IsType(t, &net.OpError{}, err)
		assert.True(t, err.(net.Error).Timeout())
		assert.EqualError(t, err, "dial tcp: "+noticedFirst.Error())
	}
}
