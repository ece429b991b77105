package handler_test

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAResetAfterThePeersCloseNotifyIsAnErrorOnlyIfOutputIsLost(t *testing.T) {
	for answer, want := range map[string]error{"": nil, "unsent": syscall.ECONNRESET} {
		p := newPair(t).shake()
		p.client.LimitOutput(0)
		if answer != "" {
			require.NoError(t, p.client.Write(answer))
		}
		p.server.CloseWrite()
		p.client.Feed(p.server.Output())
		p.client.Close()
		p.client.FeedError(syscall.ECONNRESET)
		require.False(t, p.client.Active())
		assert.ErrorIs(t, p.client.Err(), want)
		p.server.Abort(nil)
	}
}
