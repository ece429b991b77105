//go:build (linux || darwin || dragonfly || freebsd || netbsd || openbsd) && !race

package oio_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/oio"
)

// The race detector makes pools drop items, so this cannot run under it.
func TestNothingIsAllocated(t *testing.T) {
	for _, transport := range []core.Transport{oio.New(), oio.NewThreaded()} {
		t.Run(transport.Info().Name, func(t *testing.T) {
			loops := make(chan core.EventLoop, 1)
			peer := connect(t, listen(t, newGroup(t, transport), func(ch *core.Channel) error {
				loops <- ch.Loop()
				return echo(ch)
			}))
			message := make([]byte, 512)
			assert.Zero(t, testing.AllocsPerRun(200, func() { require.NoError(t, roundTrip(peer, message)) }), "by a round trip")

			loop, ran := <-loops, make(chan struct{})
			task := func() { ran <- struct{}{} }
			assert.Zero(t, testing.AllocsPerRun(200, func() {
				require.NoError(t, loop.Execute(task))
				<-ran
			}), "by a task that interrupts a read")
		})
	}
}
