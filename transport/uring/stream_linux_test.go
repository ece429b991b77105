package uring

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestATurnsSendsTakeOneSystemCall(t *testing.T) {
	h := newHarness(t, usual)
	lines := h.readingLines(20)
	for i, k := range lines {
		k.queue([]byte{byte(i)})
	}
	taken, err := h.ring.enter(h.queued, 0)
	require.NoError(t, err)
	h.queued = nil
	assert.Equal(t, len(lines), taken)
	for i, k := range lines {
		assert.Equal(t, []byte{byte(i)}, read(t, k.peer, 1))
	}
}

func TestSubmitSendsAndLeavesTheAnswerToDispatch(t *testing.T) {
	h := newHarness(t, usual)
	k := h.line()
	k.queue([]byte("one"), []byte("two"))
	h.Submit()
	assert.Equal(t, "onetwo", string(read(t, k.peer, 6)))
	assert.Empty(t, k.sent)
	h.turn(forever)
	assert.Equal(t, []int{6}, k.sent)
}

func TestSubmitInAHandlerLeavesItsBytesAlone(t *testing.T) {
	h := newHarness(t, sized(64, 128, poolSize{1, 512}))
	lines := h.readingLines(2)
	lines[0].onInput = func() {
		lines[1].deliver([]byte("next"))
		lines[0].queue([]byte("answer"))
		h.Submit()
		assert.Equal(t, "lent", string(h.buffer(newBufferID(smallPool, 0))[:4]))
		assert.Equal(t, "answer", string(read(t, lines[0].peer, 6)))
	}
	lines[0].deliver([]byte("lent"))
	h.until(func() bool { return string(lines[1].input) == "next" })
}

func TestABatchEndsEvenIfItsHandlerCloses(t *testing.T) {
	for _, buffers := range []int{1, 3} {
		h := newHarness(t, sized(64, 128, poolSize{8, 64}))
		k := h.readingLines(1)[0]
		k.onInput = func() { require.NoError(t, k.Close(true)) }
		k.deliver(make([]byte, buffers*64))
		h.turn(forever)
		assert.Len(t, k.input, 64)
		assert.False(t, k.inBatch, "with %d buffers of input", buffers)
	}
}

func TestABlockedSendToAHalfClosedPeerWaitsIdly(t *testing.T) {
	file, err := os.Open(os.Args[0])
	require.NoError(t, err)
	defer func() { assert.NoError(t, file.Close()) }()
	for name, offer := range map[string]func(k *line){
		"bytes": func(k *line) { k.queue([]byte("x")) },
		"file": func(k *line) {
			_, err := k.SendFile(file, 0, 256<<10)
			require.NoError(k.t, err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHarness(t, usual)
			k := h.readingLines(1)[0]
			k.clog()
			require.NoError(t, k.peer.CloseWrite())
			h.until(func() bool { return k.inputErr != nil })
			offer(k)
			for turns := 0; h.wait(5*time.Millisecond) > 0; turns++ {
				require.Less(t, turns, 10, "the loop spins")
				h.Dispatch()
			}
			assert.Empty(t, k.sent, "there is no room")
			assert.False(t, hasKernelWorker(t))

			var reader sync.WaitGroup
			reader.Go(func() { _, _ = io.Copy(io.Discard, k.peer) })
			h.until(func() bool { return len(k.sent) > 0 })
			assert.Zero(t, h.inKernel)
			require.NoError(t, k.CloseWrite())
			reader.Wait()
		})
	}
}

func hasKernelWorker(t *testing.T) bool {
	threads, err := filepath.Glob("/proc/self/task/*/comm")
	require.NoError(t, err)
	return slices.ContainsFunc(threads, func(path string) bool {
		name, _ := os.ReadFile(path) // the thread may have ended
		return bytes.HasPrefix(name, []byte("iou-wrk"))
	})
}

func TestShortSendsKeepTheirOrder(t *testing.T) {
	for _, chunkSize := range []int{1 << 20, 3001} {
		t.Run(fmt.Sprint("chunks of ", chunkSize), func(t *testing.T) {
			h := newHarness(t, usual)
			k, data := h.line(), noise(1, 256<<10)
			k.shrinkSendBuffer()
			arrived := make(chan []byte, 1)
			go func() {
				all, _ := io.ReadAll(k.peer)
				arrived <- all
			}()
			short := 0
			for rest := data; len(rest) > 0; {
				k.sent = nil
				n, err := k.Send(slices.Collect(slices.Chunk(rest, chunkSize)))
				require.NoError(t, err)
				if rest = rest[n:]; len(rest) > 0 {
					short++
					h.until(func() bool { return len(k.sent) == 1 })
					rest = rest[k.sent[0]:]
				}
			}
			require.NoError(t, k.CloseWrite())
			assert.True(t, bytes.Equal(data, <-arrived))
			assert.Greater(t, short, 2)
		})
	}
}

func TestOfferedBytesLiveUntilTheKernelAnswers(t *testing.T) {
	for _, chunks := range []int{1, 3} {
		t.Run(fmt.Sprint(chunks, " chunks"), func(t *testing.T) {
			h := newHarness(t, usual)
			k := h.line()
			offer := make([][]byte, chunks)
			for i := range offer {
				offer[i] = make([]byte, 64<<10)
			}
			held := weak.Make(&offer[chunks-1][0])
			k.queue(offer...)
			clear(offer)
			require.Equal(t, 1, h.inKernel)

			require.NoError(t, k.Close(false))
			k.stream = &stream{endpoint: endpoint{watch: watch{closed: true}}} // as core forgets it
			runtime.GC()
			assert.NotNil(t, held.Value(), "collected while a request named it")

			h.until(func() bool { return h.inKernel == 0 })
			runtime.GC()
			assert.Nil(t, held.Value(), "kept after the completion")
		})
	}
}

func TestCloseCancelsAndReapsWhatIsInFlight(t *testing.T) {
	h := newHarness(t, usual)
	k := h.readingLines(1)[0]
	k.clog()
	k.queue([]byte("never sent"))
	h.turn(0)
	h.Submit()
	require.Equal(t, 2, h.inKernel)

	k.socket.PrepareClose(true) // Close(true) would wait for the requests.
	require.NoError(t, k.Close(false))
	assert.NotEqual(t, k.token, h.line().token, "the token was reused too soon")
	h.until(func() bool { return h.inKernel == 0 })
	_, err := io.Copy(io.Discard, k.peer)
	assert.ErrorIs(t, err, unix.ECONNRESET)
	assert.Equal(t, k.token, h.line().token, "the token was not freed")
}

// moveTo gives the line the lowest free descriptor that is at least fd.
func (k *line) moveTo(fd int32) {
	moved, err := unix.FcntlInt(uintptr(k.fd), unix.F_DUPFD_CLOEXEC, int(fd))
	require.NoError(k.t, err)
	require.NoError(k.t, k.socket.Close())
	k.fd, k.socket.FD = int32(moved), int32(moved)
}

func TestALateCompletionMissesTheDescriptorsNextUser(t *testing.T) {
	h := newHarness(t, usual)
	old, next := h.readingLines(1)[0], h.line()
	old.deliver([]byte("stale"))
	require.Equal(t, 1, h.wait(forever))
	require.NoError(t, old.Close(false))
	next.moveTo(old.fd)
	require.Equal(t, old.fd, next.fd)

	next.SetReading(true)
	next.pour([]byte("fresh"))
	h.until(func() bool { return next.inputErr != nil })
	assert.Equal(t, "fresh", string(next.input))
	assert.Empty(t, old.input)
}

func TestAQueuedSendMissesTheDescriptorsNextUser(t *testing.T) {
	h := newHarness(t, usual)
	old, next := h.line(), h.line()
	old.queue([]byte("stale"))
	require.NoError(t, old.Close(false))
	next.moveTo(old.fd)
	next.queue([]byte("fresh"))
	h.turn(forever)
	assert.Equal(t, "fresh", string(read(t, next.peer, 5)))
}

func pourAndCheck(h *harness, lines []*line, size int) {
	for i, k := range lines {
		k.pour(noise(byte(i), size))
	}
	h.until(func() bool { return !slices.ContainsFunc(lines, func(k *line) bool { return k.inputErr == nil }) })
	for i, k := range lines {
		assert.Equal(h.t, io.EOF, k.inputErr)
		assert.True(h.t, bytes.HasSuffix(k.input, noise(byte(i), size)), "line %d", i)
		assert.False(h.t, k.inBatch, "line %d's batch never ended", i)
	}
}

func TestAnExhaustedBufferRingLosesNothing(t *testing.T) {
	h := newHarness(t, sized(64, 128, poolSize{2, 512}))
	lines := h.readingLines(12)
	for _, k := range lines {
		k.deliver([]byte("first"))
	}
	h.wait(forever)
	require.True(t, slices.ContainsFunc(h.completed, func(c completion) bool { return c.result == -int32(unix.ENOBUFS) }))
	h.Dispatch()

	pourAndCheck(h, lines, 20_000)
	for _, k := range lines {
		assert.Len(t, k.input, len("first")+20_000)
	}
}

func TestAnOverflowingCompletionQueueLosesNothing(t *testing.T) {
	h := newHarness(t, sized(2, 2, poolSize{64, 512}))
	lines := h.readingLines(12)
	for _, k := range lines {
		k.deliver(make([]byte, 1500))
	}
	_, err := h.ring.enter(nil, 0)
	require.NoError(t, err)
	require.True(t, h.ring.overflowed())
	for i, k := range lines {
		k.queue([]byte{byte(i)})
	}

	pourAndCheck(h, lines, 20_000)
	for i, k := range lines {
		assert.Len(t, k.input, 1500+20_000)
		assert.Equal(t, []int{1}, k.sent)
		assert.Equal(t, []byte{byte(i)}, read(t, k.peer, 1))
	}
}

func TestInputAfterAPauseIsBoundedAndKept(t *testing.T) {
	size := poolSize{8, 1 << 10}
	h := newHarness(t, sized(64, 128, size))
	k, data := h.readingLines(1)[0], noise(1, 32<<10)
	k.onInput = func() { k.SetReading(false) }
	k.deliver(data)
	h.until(func() bool { return len(k.input) > 0 && h.inKernel == 0 })
	assert.LessOrEqual(t, len(k.input), size.buffers*size.bufferSize)
	assert.Zero(t, h.wait(0))

	// A stream that is behind takes one buffer at a time from then on.
	before := len(k.input)
	k.SetReading(true)
	h.until(func() bool { return len(k.input) > before && h.inKernel == 0 })
	assert.Len(t, k.input, before+size.bufferSize)

	k.onInput = nil
	k.SetReading(true)
	h.until(func() bool { return len(k.input) >= len(data) })
	assert.True(t, bytes.Equal(data, k.input))
}

func TestPausedStreamsHoldNoBuffers(t *testing.T) {
	h := newHarness(t, sized(64, 128, poolSize{2, 512}))
	paused := h.readingLines(8)
	for _, k := range paused {
		k.onInput = func() { k.SetReading(false) }
		k.deliver(make([]byte, 16<<10))
	}
	h.until(func() bool { return !slices.ContainsFunc(paused, func(k *line) bool { return k.wanted }) })
	h.until(func() bool { return h.inKernel == 0 })

	others := h.readingLines(2)
	for _, k := range others {
		k.deliver([]byte("served"))
	}
	h.turn(forever)
	for _, k := range others {
		assert.Equal(t, "served", string(k.input), "both buffers are there to use")
	}
	pourAndCheck(h, others, 20_000)
}

func TestFloodsTakeTurnsWithTheirNeighbours(t *testing.T) {
	const flood = 32 << 10
	h := newHarness(t, sized(64, 128, poolSize{4, 256}))
	lines := h.readingLines(8)
	for _, k := range lines[:7] {
		k.deliver(make([]byte, flood))
	}
	lines[7].deliver([]byte("me too"))
	h.until(func() bool { return !slices.ContainsFunc(lines, func(k *line) bool { return len(k.input) == 0 }) })
	for _, k := range lines {
		assert.Less(t, len(k.input), flood/8)
	}
}

func TestOnlyAStreamOfSmallMessagesHasAMultishotReceive(t *testing.T) {
	h := newHarness(t, usual)
	k, small := h.line(), usual.pools[smallPool].bufferSize
	k.SetReading(true)
	receive := func(size int) (multishot bool) {
		want := len(k.input) + size
		write(t, k.peer, make([]byte, size))
		h.until(func() bool { return len(k.input) == want && k.cancelled == 0 })
		return k.inputRequest().modes == recvMultishot
	}
	for range 2 {
		for range calmRun - 1 {
			require.False(t, receive(small))
		}
		require.True(t, receive(small))
		requests := h.submitted
		for range 10 {
			require.True(t, receive(1))
		}
		assert.LessOrEqual(t, h.submitted-requests, uint64(1), "one request brings them all")
		require.False(t, receive(small+1))
	}
}

func TestABurstBringsAtMostTheSmallPoolBeforeAPauseHolds(t *testing.T) {
	h := newHarness(t, sizes{64, 1024, [pools]poolSize{largePool: {64, 1 << 10}, smallPool: {16, 64}}})
	k, data := h.readingLines(1)[0], noise(1, 32<<10)
	k.deliver(data)
	require.NoError(t, k.peer.CloseWrite())
	h.turn(forever)
	assert.False(t, k.inBatch)
	k.SetReading(false)
	h.until(func() bool { return h.inKernel == 0 && h.ready() == 0 })
	require.Equal(t, 16*64, len(k.input))

	k.SetReading(true)
	h.until(func() bool { return k.inputErr != nil })
	assert.Equal(t, io.EOF, k.inputErr)
	assert.True(t, bytes.Equal(data, k.input))
}
