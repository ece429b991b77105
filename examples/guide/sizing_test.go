//go:build linux && !race

// This file holds a real process to the formula of docs/production.md. The race
// detector's own memory would swamp it.

package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"regexp"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/examples/internal/servertest"
)

const (
	inputBudget  = 32 << 20
	outputBudget = 16 << 20
	maxChannels  = 500
	perChannel   = 2 << 10

	liveHeap     = inputBudget + outputBudget + maxChannels*perChannel
	memoryLimit  = liveHeap * 3 / 2
	processLimit = memoryLimit + 32<<20
)

const (
	largestFrame   = 1 << 20
	serverVariable = "GYRE_TEST_SIZED_SERVER"
)

// TestSizedServer is the process under test. An empty frame subscribes, and any
// other is broadcast.
func TestSizedServer(t *testing.T) {
	if os.Getenv(serverVariable) == "" {
		t.Skip("it runs as a child of TestAProcessKeepsToItsSize")
	}
	debug.SetMemoryLimit(memoryLimit)
	subscribers, field := core.NewChannelSet(core.WaitForSlow), codec.LengthField{Width: 4}
	relay := core.OnMessage(func(c *core.Context, frame *core.Buffer) {
		if frame.Len() > 0 {
			c.FireError(subscribers.Broadcast(frame, nil))
		} else if subscribers.Add(c.Channel()) {
			c.Write(frame)
		}
	})
	initialize := func(ch *core.Channel) error {
		return ch.Pipeline().Add(codec.LengthFieldDecoder(largestFrame, field), codec.LengthFieldEncoder(field), relay)
	}
	require.NoError(t, serve(context.Background(), "127.0.0.1:0", initialize, func(addr string) { fmt.Println(addr) },
		core.WithInputBudget(inputBudget), core.WithBacklogBudget(outputBudget), core.WithSendBuffer(128<<10),
		core.WithLoops(2), core.WithLogger(slog.New(slog.DiscardHandler))))
}

func startSizedServer(t *testing.T) (addr string, peakMemory func() int) {
	server := exec.CommandContext(servertest.Context(t), os.Args[0], "-test.run=^TestSizedServer$")
	server.Env = append(os.Environ(), serverVariable+"=1")
	output, err := server.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() }) // The context has killed it by now.
	addr, err = bufio.NewReader(output).ReadString('\n')
	require.NoError(t, err)
	return strings.TrimSpace(addr), func() int {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", server.Process.Pid))
		require.NoError(t, err)
		peak := regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(status)
		require.NotNil(t, peak, "the server has ended")
		kib, err := strconv.Atoi(string(peak[1]))
		require.NoError(t, err)
		return kib << 10
	}
}

func frameOf(size int) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(size)), bytes.Repeat([]byte("x"), size)...)
}

// exchange sends a frame, and requires it back.
func exchange(t *testing.T, conn net.Conn, frame []byte) {
	_, err := conn.Write(frame)
	require.NoError(t, err)
	got := make([]byte, len(frame))
	_, err = io.ReadFull(conn, got)
	require.NoError(t, err)
	require.True(t, bytes.Equal(frame, got))
}

func TestAProcessKeepsToItsSize(t *testing.T) {
	const stalledSenders, slowReaders, broadcasts = 300, 100, 256
	addr, peakMemory := startSizedServer(t)
	subscribe := func() net.Conn {
		conn := servertest.Dial(t, addr)
		exchange(t, conn, frameOf(0))
		return conn
	}
	prompt, news := subscribe(), frameOf(256<<10)
	for range slowReaders {
		subscribe()
	}

	var stalling sync.WaitGroup
	var closed atomic.Int64
	t.Cleanup(stalling.Wait) // after the connections have been closed
	unfinished := frameOf(largestFrame)[:largestFrame+3]
	for range stalledSenders {
		conn := servertest.Dial(t, addr)
		stalling.Go(func() {
			// Both may fail, since the server closes most of these.
			_, _ = conn.Write(unfinished)
			_, _ = io.Copy(io.Discard, conn)
			closed.Add(1)
		})
	}
	for ctx := servertest.Context(t); closed.Load() < stalledSenders-inputBudget/largestFrame; {
		require.NoError(t, ctx.Err(), "only %d peers were closed", closed.Load())
		exchange(t, prompt, frameOf(100))
	}
	for range broadcasts {
		exchange(t, prompt, news)
	}
	exchange(t, prompt, frameOf(largestFrame))

	peak := peakMemory()
	t.Logf("the peak was %d MiB of the %d MiB allowed", peak>>20, processLimit>>20)
	assert.Less(t, peak, processLimit)
	assert.Greater(t, peak, inputBudget, "the load must have filled a budget")
}
