package combined

import (
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

var sizes = []int{0, 1, 3000, 70_000, 1 << 20, 200}

// One write holds requests for every kind of handler, an upgrade, its messages and the end.
func TestOneConnectionFromRequestsToMessages(t *testing.T) {
	everywhere(t, func(t *testing.T, s *service) { checkRequestsThenMessages(s, sizes) })
}

func checkRequestsThenMessages(s *service, sizes []int) {
	for i, upgrade := range []string{"/ws", "/later/ws", "/std/ws"} {
		var all strings.Builder
		deflate := i != 1
		for _, size := range sizes {
			all.WriteString(get("/later", size) + get("/bytes", size) + post("/std/echo", size) +
				post("/echo", size) + get("/std/bytes", size) + post("/gather", size))
		}
		all.WriteString(handshake(upgrade, deflate))
		for _, size := range sizes {
			all.WriteString(message(content(size), deflate))
		}
		c := s.dial()
		c.sendMeanwhile(all.String()+closeFrame(1000), true)
		for _, size := range sizes {
			for range 6 {
				c.expectBody(size)
			}
		}
		c.head(101)
		for _, size := range sizes {
			c.expectMessage(content(size))
		}
		c.expectClose(1000)
		c.expectEnd()
	}
	s.awaitEmpty()
}

var tunnels = map[string]int{request("CONNECT backend:1"): 200, request("GET /std/hijack"): 101}

// The client sends everything, and its FIN, before the tunnel exists.
func TestTunnelKeepsEarlyBytesAndHalfClose(t *testing.T) {
	everywhere(t, func(t *testing.T, s *service) { checkTunnels(s, append(sizes, 8<<20)) })
}

func checkTunnels(s *service, sizes []int) {
	for opening, status := range tunnels {
		for _, size := range sizes {
			c := s.dial()
			c.sendMeanwhile(opening+string(content(size)), true)
			c.head(status)
			c.expect(c.in, slices.Concat([]byte(greeting), content(size), []byte(farewell)))
			_ = c.conn.Close()
		}
	}
	s.awaitEmpty()
}

func TestRoomDropsOnlyThoseWhoDoNotRead(t *testing.T) {
	everywhere(t, func(t *testing.T, s *service) {
		readers := []*client{s.dialSocket("/room", false), s.dialSocket("/room", true)}
		s.dialSocket("/room", false)
		s.dialSocket("/room", true)
		dead := s.dialSocket("/room", true)
		require.Eventually(t, func() bool { return s.members.Len() == 5 }, patience, time.Millisecond)
		dead.reset()
		for round := 0; s.members.Len() > len(readers); round++ {
			require.Less(t, round, 400, "members that do not read are still there")
			speaker, said := readers[round%2], content(sizes[round%len(sizes)])
			speaker.send(message(said, speaker.deflate))
			for _, c := range readers {
				c.expectMessage(said)
			}
		}
		for _, c := range readers {
			c.send(closeFrame(1000))
			c.expectClose(1000)
			c.expectEnd()
		}
		s.awaitEmpty()
	})
}

// conversations has one of each kind of traffic.
func conversations(size int) []string {
	return []string{
		get("/bytes", size), get("/later", size), get("/std/bytes", size), get("/std/bytes", size, "Wait: 1"),
		post("/echo", size), post("/std/echo", size), post("/gather", size), post("/std/echo", size, "Expect: 100-continue"),
		handshake("/ws", true) + message(content(size), true), handshake("/std/ws", false) + message(content(size), false),
		handshake("/later/ws", true) + message(content(size), true), handshake("/room", true) + message(content(size), true),
		request("CONNECT backend:1") + string(content(size)), request("GET /std/hijack") + string(content(size)),
	}
}

func TestClientsThatLeaveAnywhereLeaveNothingBehind(t *testing.T) {
	everywhere(t, func(t *testing.T, s *service) {
		close(s.release)
		random := rand.New(rand.NewPCG(1, 2))
		for _, text := range conversations(300_000) {
			for _, cut := range []int{random.IntN(250), random.IntN(len(text)), len(text)} {
				for _, leave := range []func(*client){(*client).reset, func(c *client) { _ = c.socket.Close() }} {
					c := s.dial()
					_, _ = io.WriteString(c.conn, text[:min(cut, len(text))])
					leave(c)
				}
			}
		}
		s.awaitEmpty()
	})
}

func TestBudgetsShedTheStalledAndServeTheRest(t *testing.T) {
	const budget, size = 4 << 20, 1 << 20
	everywhere(t, func(t *testing.T, s *service) {
		steady := s.dialSocket("/ws", true)
		var stalled []*client
		for range 4 {
			for _, text := range []string{post("/gather", size), handshake("/ws", false) + message(content(size), false)} {
				c := s.dial()
				_, _ = io.WriteString(c.conn, text[:len(text)-1])
				stalled = append(stalled, c)
			}
			c := s.dial()
			c.send(strings.Repeat(get("/bytes", 3*size), 4))
			stalled = append(stalled, c)
		}
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			stats, held := s.group.Stats(), s.group.MemoryStats()
			assert.LessOrEqual(t, held.InputHeld, int64(budget))
			assert.LessOrEqual(t, held.OutputHeld, int64(2*budget))
			assert.LessOrEqual(t, int(stats.Channels), 1+4+3)
		}, patience, 5*time.Millisecond)
		steady.send(message(content(3000), true))
		steady.expectMessage(content(3000))
		for _, c := range append(stalled, steady) {
			c.reset()
		}
		s.awaitEmpty()
	}, core.WithInputBudget(budget), core.WithBacklogBudget(2*budget))
}
