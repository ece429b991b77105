package combined

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http1/nethttp"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler/shape"
	"github.com/gyre/gyre/looptest"
)

// The burst is no multiple of anything, so it cuts heads, records and frames anywhere.
const shapedRate, shapedBurst = 20 << 20, 9973

// shaped has all the service's later connections share one limit in each direction.
func (s *service) shaped() *service {
	reads, writes := rate.NewLimiter(shapedRate, shapedBurst), rate.NewLimiter(shapedRate, shapedBurst)
	s.listen(func(ch *core.Channel) error {
		return ch.Pipeline().Add(shape.Reads(reads), shape.Writes(writes))
	}, s.addFront, s.server.Serve)
	return s
}

func TestShapedTrafficArrivesWhole(t *testing.T) {
	everywhere(t, func(_ *testing.T, s *service) {
		checkRequestsThenMessages(s.shaped(), []int{0, 3000, 30_000})
		checkTunnels(s, []int{0, 200_000})
	})
}

func TestShapedTrafficIsFinishedAtShutdown(t *testing.T) {
	everywhere(t, func(t *testing.T, s *service) { checkShutdown(t, s.shaped(), 40_000) })
}

func TestAShapedFileKeepsItsPlaceAndItsPace(t *testing.T) {
	const size = 500_000
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "file"), content(size), 0o600))
	everywhere(t, func(t *testing.T, s *service) {
		s.std = nethttp.Handler(http.FileServer(http.Dir(dir)))
		c, start := s.shaped().dial(), time.Now()
		c.send(request("GET /file") + get("/bytes", 1) + request("GET /file", "Connection: close"))
		c.expectBody(size)
		c.expectBody(1)
		c.expectBody(size)
		c.expectEnd()
		assert.GreaterOrEqual(t, time.Since(start), (2*size-shapedBurst)*time.Second/shapedRate)
		s.awaitEmpty()
	})
}

// In virtual time, each exchange takes far longer than any of the server's timeouts. Most
// of that is the wait for a turn, since the connections share their limits.
func TestWaitingForASlowLimitCostsNoConnection(t *testing.T) {
	const clients, size = 30, 40_000
	for _, connection := range []string{"keep-alive", "close"} {
		server, err := http1.NewServer(func(w http1.ResponseWriter, r *http1.Request) {
			r.Body().Gather(size, func(body []byte, _ error) { _ = w.Respond(200, body) })
		})
		require.NoError(t, err)
		loop, reads, writes := looptest.NewLoop(t), shape.PerSecond(5000), shape.PerSecond(5000)
		var channels []*looptest.Channel
		for range clients {
			ch := loop.NewChannel(func(ch *core.Channel) error {
				if err := ch.Pipeline().Add(shape.Reads(reads), shape.Writes(writes)); err != nil {
					return err
				}
				return server.Serve(ch)
			})
			ch.FeedString(post("/", size, "Connection: "+connection))
			channels = append(channels, ch)
		}
		loop.Advance(20 * time.Minute)
		for i, ch := range channels {
			output := string(ch.Output())
			require.True(t, strings.HasSuffix(output, string(content(size))), "%s %d: %d bytes, %.40q, %v", connection, i, len(output), output, ch.Err())
		}
	}
}
