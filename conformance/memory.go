package conformance

// This file owns the cases about what a group holds, and the budget for input.

import (
	"encoding/binary"
	"runtime"
	"slices"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
)

func memoryRules() []rule {
	return []rule{
		must("`MemoryStats` shows the input that decoders, TLS, offload queues, netconn and handlers that call `CountInput` hold, and the unsent output. A channel's share is forgotten when it ends.",
			by("InputInDecoder", inputIsCounted(inDecoder)).varied().except(behindCodec), by("InputInOffload", inputIsCounted(inOffload)),
			by("InputInHandler", inputIsCounted(inHandler)), by("InputInTLS", inputIsCounted(inTLS)), by("InputInNetConn", netConnInputIsCounted),
			by("Output", outputIsCounted).varied()),
		must("Past `WithInputBudget`, the channels whose input has made no progress for longest are closed with `ErrOverInputBudget`, and prompt clients are still served.",
			by("InputBudget", shortOfAFrame(8, 128*kib, 512*kib)).varied().except(behindCodec),
			by("InputBudgetOfMany", shortOfAFrame(300, mib, 32*mib)).long(),
			by("InputBudgetVictim", inputBudgetTakesLongestStalled)),
		must("What is counted is what is held, within a factor of 1.5, however it was cut into reads and writes.",
			by("InputOnHeap", inputMatchesHeap).needing(core.CapOSSockets).long(), by("ReadAhead", readAheadIsCounted).needing(core.CapOSSockets).long(),
			by("OutputOnHeap", outputMatchesHeap).needing(core.CapOSSockets).varied().except(behindCodec|throughOffload|defaultBuffers).long()),
	}
}

// liveHeap returns the bytes in use, without those that pools keep.
func liveHeap() int64 {
	payload(0) // its source is made once, and then kept
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // a pool lets go at the second
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// frameOf returns a frame that has a length field.
func frameOf(size int) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(size)), payload(size)...)
}

// A holder accepts a channel, and has it hold about size bytes of input.
type holder func(x *trial, size int) *probe

func inDecoder(x *trial, size int) *probe {
	near, far := x.accept(x.group(), with(codec.LengthFieldDecoder(mib, frameLength)))
	far.send(frameOf(size)[:size])
	return near
}

func inOffload(x *trial, size int) *probe {
	work, _ := x.gatedEcho()
	near, far := x.accept(x.group(), with(work))
	far.send(payload(size))
	return near
}

// counter is a handler that says that it holds all that it reads.
func counter() core.Handler {
	return &hooks{read: func(c *core.Context, in *core.Buffer) { c.Channel().CountInput(in.Len()) }}
}

func inHandler(x *trial, size int) *probe {
	near, far := x.accept(x.group(), with(counter()))
	far.send(payload(size))
	return near
}

// inTLS stops one byte short of the client's first record.
func inTLS(x *trial, size int) *probe {
	near, far := x.accept(x.group(), with(x.newTLS(nil, handler.WithHandshakeTimeout(time.Hour)).Server()))
	far.send(append(binary.BigEndian.AppendUint16([]byte{22, 3, 1}, uint16(size+1)), make([]byte, size)...))
	return near
}

func (x *trial) awaitInputHeld(g *core.Group, least, most int) {
	var held int64
	holds := holdsWithin(x.scaled(patience), func() bool {
		held = g.MemoryStats().InputHeld
		return int64(least) <= held && held <= int64(most)
	})
	require.True(x, holds, "expected the group to hold from %d to %d bytes of input, not %d", least, most, held)
}

func inputIsCounted(hold holder) func(x *trial) {
	return func(x *trial) {
		const size = 15 * kib
		near := hold(x, size)
		g := near.ch.Loop().Group()
		x.awaitInputHeld(g, size-100, 4*size)
		near.ch.Abort(nil)
		x.awaitInputHeld(g, 0, 0)
	}
}

func netConnInputIsCounted(x *trial) {
	const size = 15 * kib
	g := x.group()
	listener := x.listenNetConn(g)
	x.dialRaw(listener.Addr()).send(payload(size))
	near := x.acceptRaw(listener)
	x.awaitInputHeld(g, size, 2*size)
	near.expect(payload(size))
	x.awaitInputHeld(g, 0, 0)
}

func outputIsCounted(x *trial) {
	g := x.group()
	s := x.serve(g, nil)
	drained, far := s.connect()
	aborted, _ := s.connect()
	for _, near := range []*probe{drained, aborted} {
		near.write(payload(x.flood()))
		near.await(unwritable)
	}
	x.eventually(func() bool {
		held, backlog := g.MemoryStats().OutputHeld, drained.ch.Backlog()+aborted.ch.Backlog()
		return backlog <= held && held <= backlog*3/2
	}, "the group's output to be about the sum of the backlogs")
	aborted.ch.Abort(nil)
	far.expect(payload(x.flood()))
	x.eventually(func() bool { return g.MemoryStats().OutputHeld == 0 }, "the group to hold no output")
}

// shortOfAFrame has peers stop one byte short of a frame.
func shortOfAFrame(count, size, budget int) func(x *trial) {
	return func(x *trial) {
		g := x.group(core.WithLoops(2), core.WithInputBudget(int64(budget)))
		s := x.serve(g, func(ch *core.Channel) error {
			return ch.Pipeline().Add(codec.LengthFieldDecoder(size, frameLength), &hooks{read: func(c *core.Context, _ *core.Buffer) { c.Write("ok") }})
		})
		_, prompt := s.connect()
		frame := frameOf(size)
		var holders []*probe
		for i := range count {
			near, far := s.connect()
			x.on(near.ch.Loop(), func() { near.ch.Pipeline().Context(near).Remove() }) // or it would keep the bytes
			holders = append(holders, near)
			before := g.Stats().BytesRead
			far.send(frame[:len(frame)-1])
			x.eventually(func() bool { return g.Stats().BytesRead-before >= int64(size) }, "the part of a frame to be read")
			x.awaitInputHeld(g, 1, budget)
			if i%4 == 3 {
				prompt.send(frame)
				prompt.hear("ok")
			}
		}
		left := slices.DeleteFunc(holders, func(near *probe) bool {
			err := near.ch.Err()
			if err != nil {
				require.ErrorIs(x, err, core.ErrOverInputBudget)
			}
			return err != nil
		})
		require.LessOrEqual(x, len(left), budget/size, "channels that still hold part of a frame")
		require.GreaterOrEqual(x, len(left), budget/size/4, "expected no more channels to be closed than the budget needs")
	}
}

func inputBudgetTakesLongestStalled(x *trial) {
	g := x.group(core.WithLoops(2), core.WithInputBudget(100*kib))
	s := x.serve(g, with(counter()))
	hold := func(size, total int) *probe {
		near, far := s.connect()
		far.send(payload(size))
		near.expect(payload(size))
		x.awaitInputHeld(g, total, total)
		time.Sleep(x.scaled(glance))
		return near
	}
	working, stalled, larger := hold(11*kib, 11*kib), hold(30*kib, 41*kib), hold(50*kib, 91*kib)
	working.ch.CountInput(-kib) // Freeing input counts as progress, so this channel is no longer the oldest.
	newest := hold(15*kib, 75*kib)
	stalled.closesWith(core.ErrOverInputBudget)
	stalled.await(failed)
	for _, spared := range []*probe{working, larger, newest} {
		assert.NoError(x, spared.ch.Err())
	}
}

// connectNarrow returns a channel whose connection holds next to nothing, and
// its far end. The server must have narrow among its options.
func (s *server) connectNarrow() (*core.Channel, *peer) {
	conn, err := s.x.transport.Dial(s.x.limited(), "tcp", s.Addr().String(), core.SocketOptions{NoDelay: true, ReceiveBuffer: narrowBuffer})
	require.NoError(s.x, err)
	far, near := s.x.layeredPeer(asClient, conn), s.next()
	s.x.on(near.ch.Loop(), func() { near.ch.Pipeline().Context(near).Remove() }) // or its records would grow the heap
	return near.ch, far
}

const narrowBuffer = 4 * kib

var narrow = core.WithSendBuffer(narrowBuffer)

// requireCounted compares a count with how much the heap has grown since before.
func (x *trial) requireCounted(counted, before int64, channels int) {
	const perChannel = kib // for a timer and the like
	grown := liveHeap() - before
	require.LessOrEqual(x, grown, counted*3/2+int64(channels*perChannel), "the growth of the heap, with %d bytes counted", counted)
	require.GreaterOrEqual(x, grown, counted*2/3, "the growth of the heap, with %d bytes counted", counted)
}

func inputMatchesHeap(x *trial) {
	const count = 100
	g := x.group(core.WithScribbling(false))
	s := x.serve(g, func(ch *core.Channel) error { return ch.Pipeline().Add(codec.LengthFieldDecoder(mib, frameLength)) })
	frame, total := frameOf(mib), 0
	var peers []*peer
	for range count {
		_, far := s.connectNarrow()
		peers = append(peers, far)
	}
	before := liveHeap()
	for i, far := range peers {
		size := 128*kib + 1 + i*kib // just past a power of two
		far.send(frame[:size])
		total += size
	}
	x.eventually(func() bool { return g.Stats().BytesRead == int64(total) }, "all the input to be read")
	x.idles(g, "while frames are incomplete")
	x.requireCounted(g.MemoryStats().InputHeld, before, count)
	runtime.KeepAlive(frame)
}

func outputMatchesHeap(x *trial) {
	const count, each = 16, 200 * kib
	for _, size := range []int{100, 4*kib + 1, 33 * kib} {
		for _, onLoop := range []bool{true, false} {
			g := x.group(core.WithScribbling(false))
			s := x.serve(g, nil, narrow)
			var channels []*core.Channel
			for range count {
				ch, _ := s.connectNarrow()
				channels = append(channels, ch)
			}
			before := liveHeap()
			for _, ch := range channels {
				write := func() {
					for piece := range slices.Chunk(payload(each), size) {
						assert.NoError(x, ch.Write(piece))
					}
				}
				if onLoop {
					x.on(ch.Loop(), write)
				} else {
					write()
				}
				x.on(ch.Loop(), ch.Flush)
			}
			x.requireCounted(g.MemoryStats().OutputHeld, before, count)
			x.stop(g)
		}
	}
}
