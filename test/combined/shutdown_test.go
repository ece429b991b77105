package combined

import (
	"context"
	"io"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestShutdownFinishesWhatIsUnderWay(t *testing.T) {
	everywhere(t, func(t *testing.T, s *service) { checkShutdown(t, s, 1<<20) })
}

func checkShutdown(t *testing.T, s *service, size int) {
	silent, idle, socket := s.connect(), s.dial(), s.dialSocket("/room", true)
	idle.send(get("/bytes", 1))
	idle.expectBody(1)
	tunnel := s.dial()
	tunnel.send(request("CONNECT backend:1"))
	tunnel.head(200)
	download := s.dial()
	download.send(get("/std/bytes", 16*size))
	downloaded := download.head(200).Body
	waiting := func(text string) *client {
		c := s.dial()
		c.sendMeanwhile(text, false)
		<-s.arrived
		return c
	}
	answered := []*client{
		waiting(get("/bytes", size, "Wait: 1")), waiting(post("/echo", size, "Wait: 1")),
		waiting(post("/std/echo", size, "Wait: 1")), waiting(post("/gather", size, "Wait: 1")),
	}
	lateSockets := []*client{waiting(handshake("/ws", true, "Wait: 1")), waiting(handshake("/std/ws", false, "Wait: 1"))}
	lateTunnel := waiting(request("CONNECT backend:1", "Wait: 1"))

	outcome := shutDown(s.group, patience)
	idle.expectEnd()
	require.NoError(t, silent.conn.SetReadDeadline(time.Now().Add(patience/8))) // less than the PROXY header's timeout
	silent.expectEnd()
	close(s.release)
	lateTunnel.head(200)
	for _, c := range []*client{tunnel, lateTunnel} {
		c.sendMeanwhile(string(content(size)), true)
	}
	for _, c := range []*client{tunnel, lateTunnel} {
		c.expect(c.in, slices.Concat([]byte(greeting), content(size), []byte(farewell)))
		c.expectEnd()
	}
	for _, c := range answered {
		c.expectBody(size)
		c.expectEnd()
	}
	download.expect(downloaded, content(16*size))
	download.expectEnd()
	for _, c := range lateSockets {
		c.head(101)
	}
	for _, c := range append(lateSockets, socket) {
		c.expectClose(1001)
		c.send(closeFrame(1001))
		c.expectEnd()
	}
	require.NoError(t, <-outcome)
}

// No client reads, or finishes what it was sending. Leaked goroutines fail the package.
func TestShutdownWithADeadlineEndsEverything(t *testing.T) {
	everywhere(t, func(t *testing.T, s *service) {
		var clients []*client
		for _, text := range append(conversations(1<<20), get("/std/bytes", 16<<20)+"G", get("/later", 16<<20)+"G") {
			for _, cut := range []int{len(text) - 1, len(text)} {
				c := s.dial()
				c.sendMeanwhile(text[:cut], false)
				clients = append(clients, c)
			}
		}
		<-s.arrived
		require.ErrorIs(t, <-shutDown(s.group, 50*time.Millisecond), context.DeadlineExceeded)
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		_, _ = s.group.Terminated().Wait(ctx)
		require.NoError(t, ctx.Err())
		s.awaitEmpty()
		for _, c := range clients {
			_, err := io.Copy(io.Discard, c.in)
			require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
		}
	})
}
