//go:build !race

// Under the race detector a sync.Pool drops what it is given at random.

package handler_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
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

// docs/production.md allows this much for each TLS channel, beside the input budget.
const tlsAllowance = 64 << 10

func TestWhatCryptoTLSKeepsIsCountedOrWithinItsAllowance(t *testing.T) {
	for _, helloSize := range []int{0, 7000, 34_000, 60_000} {
		for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
			if !testenv.Long() && (helloSize != 60_000 || version != tls.VersionTLS12) {
				continue
			}
			t.Run(fmt.Sprint(tls.VersionName(version), " hello of ", helloSize), func(t *testing.T) {
				const count = 12
				ca, loop := testcert.New(t), looptest.NewLoop(t)
				config := ca.Client()
				config.MaxVersion, config.DynamicRecordSizingDisabled = version, true
				config.NextProtos = slices.Repeat([]string{strings.Repeat("x", 249)}, helloSize/250)
				client, server := newTLS(t, config), newTLS(t, ca.Server())
				uncounted := func() int { return liveHeap() - int(loop.Group().MemoryStats().InputHeld) }
				pairOf(loop, client, server).shake()
				before := uncounted()
				for range count {
					p := pairOf(loop, client, server).shake()
					for _, size := range []int{15_800, 16 << 10} { // The second makes crypto/tls double its buffer.
						require.NoError(t, p.client.Write(noise(size)))
						p.carry()
					}
					*p.server.witness = witness{}
					p.client.Abort(nil)
				}
				loop.Run()
				assert.Less(t, (uncounted()-before)/count, tlsAllowance)
			})
		}
	}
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
