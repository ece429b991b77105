package http1_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/transport"
	"github.com/gyre/gyre/transport/oio"
)

// A plot says how one request is sent, answered and taken. Both ends derive it from the seed.
type plot struct {
	seed              int
	upload, answer    int
	streamed, expects bool
	early, interim    bool
	framing           string  // "sized", "chunked" or "close"
	cutAt             float64 // the share of the response that is sent before a reset
	taking            string  // "read", "gather", "close" or "cancel"
}

func plotOf(seed int) plot {
	random := rand.New(rand.NewPCG(uint64(seed), 21))
	size := func() int { return []int{0, 0, 1, 3000, 200_000}[random.IntN(5)] }
	p := plot{
		seed: seed, upload: size(), answer: size(), cutAt: 1,
		streamed: random.IntN(2) == 0, expects: random.IntN(5) == 0, early: random.IntN(6) == 0, interim: random.IntN(4) == 0,
		framing: []string{"sized", "sized", "chunked", "chunked", "close"}[random.IntN(5)],
		taking:  []string{"read", "read", "read", "gather", "gather", "close", "cancel"}[random.IntN(7)],
	}
	if random.IntN(8) == 0 {
		p.cutAt = random.Float64()
	}
	return p
}

func (p plot) content(size int) []byte {
	return bytes.Repeat(fmt.Appendf(nil, "%07d ", p.seed), size/8+1)[:size]
}

// play answers the next request, and reports whether the connection goes on.
func play(t *testing.T, conn peer) bool {
	request, err := http.ReadRequest(conn.in)
	if err != nil {
		return false
	}
	seed, _ := strconv.Atoi(request.URL.Path[1:])
	p := plotOf(seed)
	takeUpload := func() bool {
		upload, err := io.ReadAll(request.Body)
		assert.True(t, bytes.HasPrefix(p.content(p.upload), upload) && (err != nil || len(upload) == p.upload), "%+v", p)
		return err == nil
	}
	if p.expects && !p.early {
		_, _ = io.WriteString(conn, "HTTP/1.1 100 Continue\r\n\r\n")
	}
	if !p.early && !takeUpload() {
		return false
	}
	var wire strings.Builder
	if p.interim {
		wire.WriteString("HTTP/1.1 103 Early Hints\r\n\r\n")
	}
	fmt.Fprintf(&wire, "HTTP/1.1 200 OK\r\nSeed: %d\r\n", seed)
	switch body := p.content(p.answer); p.framing {
	case "sized":
		fmt.Fprintf(&wire, "Content-Length: %d\r\n\r\n%s", len(body), body)
	case "chunked":
		wire.WriteString("Transfer-Encoding: chunked\r\n\r\n")
		for chunk := range slices.Chunk(body, 9000) {
			fmt.Fprintf(&wire, "%x\r\n%s\r\n", len(chunk), chunk)
		}
		wire.WriteString("0\r\n\r\n")
	default:
		fmt.Fprintf(&wire, "\r\n%s", body)
	}
	_, err = io.WriteString(conn, wire.String()[:int(p.cutAt*float64(wire.Len()))])
	if p.cutAt < 1 {
		_ = conn.Conn.(*net.TCPConn).SetLinger(0)
		return false
	}
	if p.framing == "close" {
		_ = conn.Conn.(*net.TCPConn).CloseWrite()
		conn.awaitClose()
		return false
	}
	return err == nil && (!p.early || takeUpload())
}

func (p plot) ask(t *testing.T, client *http1.Client, loop core.EventLoop, url string) {
	ctx, cancel := context.WithCancel(testContext(t))
	defer cancel()
	request := &http1.ClientRequest{Method: "POST", URL: fmt.Sprint(url, "/", p.seed), Body: p.content(p.upload)}
	if p.streamed {
		request.Stream, request.Body = bytes.NewReader(request.Body), nil
	}
	if p.expects {
		request.Header.Add("Expect", "100-continue")
	}
	future := client.DoAsync(ctx, loop, request)
	if p.taking == "cancel" {
		cancel()
	}
	response, err := future.Wait(testContext(t))
	var body []byte
	if err == nil {
		assert.Equal(t, strconv.Itoa(p.seed), response.Header.Get("Seed"))
		switch p.taking {
		case "close":
			assert.NoError(t, response.Body.Close())
			return
		case "gather":
			gathered, complete := core.NewPromise[[]byte](loop)
			response.Body.Gather(1<<20, complete)
			body, err = gathered.Wait(testContext(t))
		default:
			body, err = io.ReadAll(response.Body)
		}
	}
	if err == nil {
		assert.True(t, bytes.Equal(p.content(p.answer), body), "%+v", p)
	} else {
		assert.True(t, p.cutAt < 1 || p.taking == "cancel", "%+v: %v", p, err)
	}
}

func TestRandomCallsGetTheirOwnWholeAnswerOrAnError(t *testing.T) {
	callers, each := 6, 20
	if testenv.Long() {
		each = 100
	}
	serve := func(conn peer) {
		for play(t, conn) {
		}
	}
	for _, on := range []core.Transport{transport.Default(), oio.New()} {
		group, err := core.NewGroup(on, core.WithLoops(2), core.WithScribbling(true))
		require.NoError(t, err)
		url := scripted(t, slices.Repeat([]func(peer){serve}, 4*callers*each)...)
		client := newClient(t, group, http1.WithPoolLimit(2, callers*2))
		var running sync.WaitGroup
		for caller := range callers {
			// On OIO, a channel is the way to a loop of one's own.
			own, err := group.ListenPacket(testContext(t), "udp", "127.0.0.1:0", nil)
			require.NoError(t, err)
			running.Go(func() {
				defer own.Close()
				for n := range each {
					plotOf(caller*each+n).ask(t, client, own.Loop(), url)
				}
			})
		}
		running.Wait()
		client.Close()
		eventually(t, func() bool {
			held := group.MemoryStats()
			return group.Stats().Channels == 0 && held.InputHeld == 0 && held.OutputHeld == 0
		})
		assert.NoError(t, group.Shutdown(testContext(t)))
	}
}
