//go:build !race

// Under the race detector a sync.Pool drops what it is given at random.

package handler_test

import (
	"crypto/tls"
	"io"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/testcert"
	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/looptest"
)

func TestTLSEchoAllocatesOnlyInsideCryptoTLS(t *testing.T) {
	ca := testcert.New(t)
	secure := newTLS(t, ca.Server())
	addr := listen(t, newGroup(t), func(ch *core.Channel) error { return ch.Pipeline().Add(secure.Server(), echo) })
	conn, message := tls.Client(dial(t, addr), ca.Client()), make([]byte, 256)
	allocations := testing.AllocsPerRun(300, func() {
		_, _ = conn.Write(message)
		if _, err := io.ReadFull(conn, message); err != nil {
			t.Fatal(err)
		}
	})
	assert.LessOrEqual(t, allocations, 2+testenv.AllocsPerWake(), "each tls.Conn allocates once to read a record")
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties the pools
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestTLSIdleChannelsAreSmall(t *testing.T) {
	const count = 50
	ca, loop := testcert.New(t), looptest.NewLoop(t)
	client, server := newTLS(t, ca.Client()), newTLS(t, ca.Server())
	pairOf(loop, client, server).shake()
	before := liveHeap()
	for range count {
		p := pairOf(loop, client, server).shake()
		require.NoError(t, p.client.Write("ping"))
		require.NoError(t, p.server.Write(noise(5000)))
		p.carry()
		p.client.Abort(nil)
	}
	loop.Run()
	each := (liveHeap() - before) / count
	t.Logf("%d bytes for each server channel", each)
	assert.Less(t, each, 12<<10)
}
