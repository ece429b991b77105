package conformance

import (
	"net"
	"runtime"
	"strconv"
	"syscall"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

func datagramRules() []rule {
	rules := []rule{
		must("Each datagram is one message with its sender, empty ones too. None is split or coalesced, in either direction.",
			by("Boundaries", datagramBoundaries), by("Burst", datagramBurst), by("Large", largeDatagram), by("IPv6", datagramIPv6), by("Zone", linkLocalDatagrams)),
		must("A sender's address can be kept, and answered later from any goroutine. A writer may reuse its address value.",
			by("ReplyLater", replyLater), by("AddressReused", datagramAddressIsCopied)),
		must("A dialled datagram channel talks to its peer alone, and takes plain bytes.",
			by("Connected", connectedDatagrams)),
		must("A send that fails, or finds the queue full, fails alone, and the channel stays open.",
			by("BadSend", badSendFailsAlone), by("QueueFull", datagramQueueFull),
			by("FullReceiver", fullReceiver).needing(core.CapUnixDatagrams)),
		must("A connected send to a closed port is reported as `syscall.ECONNREFUSED`, except on Windows, and the channel stays open.",
			by("ClosedPort", sendToClosedPort)),
		must("A paused datagram channel delivers nothing, and leaves its datagrams in the kernel.",
			by("Pause", datagramPause), by("PauseInKernel", datagramPauseInKernel).needing(core.CapUDPBackpressure)),
		must("A UDP address that is in use is refused with `syscall.EADDRINUSE`. On Windows the error is Winsock's own, as in package net.",
			by("AddressInUse", datagramAddressInUse).needing(core.CapExclusiveUDP)),
		must("Closing a datagram channel, or shutting its group down, sends what was written first.",
			by("Close", datagramClose), by("CloseInsideRead", datagramCloseInsideRead)),
		must("Unix datagram sockets and adopted UDP sockets behave the same.",
			by("Unix", unixDatagrams).needing(core.CapUnixDatagrams), by("Adopt", adoptDatagrams)),
		must("With `WithReplyAddrs`, where it is supported, a wildcard channel answers from the address that it was asked at. Without it a sender is a `*net.UDPAddr`.",
			by("ReplyFromAsked", replyFromAskedIPv4), by("ReplyDualStack", replyFromAskedDualStack),
			by("ReplyZone", replyFromAskedLinkLocal), by("PlainSender", sendersAreUDPAddrsByDefault)),
	}
	// The far ends are package net's.
	return allNeeding(core.CapDatagrams|core.CapOSSockets, rules)
}

func datagramBoundaries(x *trial) {
	near, far := x.bind(echoDatagrams()), x.correspondent()
	require.Nil(x, near.ch.RemoteAddr(), "the remote address of a bound channel")
	want := [][]byte{nil, nil, nil, []byte("x"), payload(8000), []byte("y"), nil}
	release := x.block(near.ch.Loop())
	for _, data := range want {
		far.send(data, near.ch.LocalAddr())
	}
	release()
	near.expectDatagrams(far.LocalAddr(), want...)
	for _, data := range want {
		far.expect(data)
	}
	x.idles(near.ch.Loop().Group(), "with a silent datagram channel")
}

// datagramBurst sends more than a batch, yet less than a socket's buffer holds.
func datagramBurst(x *trial) {
	const count = 80
	near := x.bindAt(x.groupOn(x.transport, core.WithLoops(1), core.WithScribbling(false)), "udp", anyPort, echoDatagrams())
	far := x.correspondent()
	release := x.block(near.ch.Loop())
	for i := range count {
		far.send([]byte(strconv.Itoa(i)), near.ch.LocalAddr())
	}
	release()
	for i := range count {
		far.expect([]byte(strconv.Itoa(i)))
	}
}

func largeDatagram(x *trial) {
	const largest = 65507 // of UDP over IPv4
	g := x.group(core.WithSendBuffer(2*socketBuffer), core.WithReceiveBuffer(2*socketBuffer))
	addr := x.bindAt(g, "udp", anyPort, echoDatagrams()).ch.LocalAddr()
	near := x.dialTo(g, addr, nil)
	success(x, near.ch.Send(payload(largest)), "the largest datagram")
	near.expectDatagrams(addr, payload(largest))
}

func datagramIPv6(x *trial) {
	x.needIPv6()
	near := x.bindAt(x.group(), "udp6", "[::1]:0", echoDatagrams())
	x.correspondentAt("udp6", "[::1]:0").echoes(near.ch.LocalAddr())
}

func linkLocalDatagrams(x *trial) {
	far := x.correspondentAt("udp6", x.linkLocal())
	near := x.dialTo(x.group(), far.LocalAddr(), echoDatagrams())
	far.echoes(near.ch.LocalAddr())
	require.Equal(x, far.LocalAddr(), look(near, &near.datagrams)[0].Addr)
}

func replyLater(x *trial) {
	near := x.bind(nil)
	clients := []*correspondent{x.correspondent(), x.correspondent()}
	for i, client := range clients {
		client.send([]byte{byte(i)}, near.ch.LocalAddr())
		near.awaitCount(readComplete, i+1)
	}
	for _, d := range look(near, &near.datagrams) {
		success(x, near.ch.Send(&d), "a late reply")
	}
	for i, client := range clients {
		client.expect([]byte{byte(i)})
	}
}

func connectedDatagrams(x *trial) {
	far, stranger := x.correspondent(), x.correspondent()
	near := x.dialTo(x.group(), far.LocalAddr(), nil)
	require.Equal(x, far.LocalAddr().String(), near.ch.RemoteAddr().String())
	x.on(near.ch.Loop(), func() {
		for _, msg := range []any{"one", []byte{}, &core.Datagram{Data: []byte("two")}} {
			assert.NoError(x, near.ch.Write(msg))
		}
	})
	for _, text := range []string{"one", "", "two"} {
		far.expect([]byte(text))
	}
	_, err := outcome(x, near.ch.Send(&core.Datagram{Addr: stranger.LocalAddr()}), "a send to another address")
	require.Error(x, err, "expected a connected channel to send only to its peer")

	stranger.send([]byte("stray"), near.ch.LocalAddr())
	far.send(nil, near.ch.LocalAddr())
	far.send([]byte("back"), near.ch.LocalAddr())
	near.expectDatagrams(far.LocalAddr(), nil, []byte("back"))
}

func badSendFailsAlone(x *trial) {
	near, far := x.bind(echoDatagrams()), x.correspondent()
	good := &core.Datagram{Data: []byte("good"), Addr: far.LocalAddr()}
	oversized := &core.Datagram{Data: payload(70000), Addr: far.LocalAddr()}
	bad := []any{oversized, "no address", &core.Datagram{Addr: &net.UnixAddr{Name: "wrong kind", Net: "unixgram"}}}
	var sends []*core.Future[struct{}]
	x.on(near.ch.Loop(), func() {
		for _, msg := range bad {
			sends = append(sends, near.ch.Send(good), near.ch.Send(msg))
		}
		assert.NoError(x, near.ch.Write(oversized))
		assert.NoError(x, near.ch.Write(good))
	})
	for i, send := range sends {
		_, err := outcome(x, send, "a send")
		require.Equal(x, i%2 == 1, err != nil, "whether send %d failed, of good and bad in turn: %v", i, err)
		if i == 1 {
			x.requireErrno(err, syscall.EMSGSIZE, "an oversized datagram's error")
		}
	}
	for range len(bad) + 1 {
		far.expect(good.Data)
	}
	near.await(failed)
	far.echoes(near.ch.LocalAddr())
	require.Equal(x, 1, near.count(failed), "errors in the pipeline, for the one bad write without a future")
}

func datagramQueueFull(x *trial) {
	near, far := x.bind(echoDatagrams(), core.WithMaxBacklog(4*kib)), x.correspondent()
	d := &core.Datagram{Data: payload(kib), Addr: far.LocalAddr()}
	release := x.block(near.ch.Loop())
	for range 4 {
		near.write(d)
	}
	require.ErrorIs(x, near.ch.Write(d), core.ErrBacklogFull)
	release()
	for range 4 {
		far.expect(d.Data)
	}
	x.eventually(func() bool { return near.ch.Backlog() == 0 }, "the queue to empty")
	far.echoes(near.ch.LocalAddr())
}

// fullReceiver uses a Unix socket, the only kind that holds its sender back. On
// some systems the sends then wait, and on others they fail.
func fullReceiver(x *trial) {
	x.needUnixDatagrams()
	const count = 300
	g, far := x.group(), x.correspondentAt("unixgram", x.tempPath())
	near := x.dialTo(g, far.LocalAddr(), nil)
	var sends []*core.Future[struct{}]
	for i := range count {
		sends = append(sends, near.ch.Send(payload(kib + i)[i:]))
	}
	x.idles(g, "while a receiver is full")
	for i, send := range sends {
		if _, err := outcome(x, send, "a send"); err == nil {
			far.expect(payload(kib + i)[i:])
		} else {
			x.requireErrno(err, syscall.ENOBUFS, "a send to a full receiver")
		}
	}
	require.True(x, near.ch.Active(), "expected the channel to stay open")
}

func sendToClosedPort(x *trial) {
	if runtime.GOOS == "windows" {
		x.skipOnThisMachine("does not report closed UDP ports to Go programs")
	}
	// A socket that is connected elsewhere holds its port, yet refuses others.
	far := x.correspondent()
	dead, err := net.Dial("udp", far.LocalAddr().String())
	require.NoError(x, err)
	x.closeAtEnd(dead)

	g := x.group()
	near := x.dialTo(g, dead.LocalAddr(), nil)
	for refusals := 1; refusals <= 2; refusals++ {
		near.write("anyone?")
		near.awaitCount(failed, refusals)
		x.requireErrno(look(near, &near.errs)[refusals-1], syscall.ECONNREFUSED, "the pipeline's error")
	}
	require.True(x, near.ch.Active(), "expected the channel to stay open")
	x.idles(g, "after a refused datagram")

	bound := x.bindAt(g, "udp", anyPort, echoDatagrams())
	success(x, bound.ch.Send(&core.Datagram{Addr: dead.LocalAddr()}), "an unconnected send to a closed port")
	far.echoes(bound.ch.LocalAddr())
}

func (x *trial) pausedWithDatagrams() (near *probe, resumeAndCheck func()) {
	initialize, resume := x.pausable()
	near, far := x.bind(initialize), x.correspondent()
	want := [][]byte{[]byte("one"), nil, []byte("three")}
	for _, data := range want {
		far.send(data, near.ch.LocalAddr())
	}
	x.idles(near.ch.Loop().Group(), "while datagrams wait behind a pause")
	require.Zero(x, near.count(read), "reads on a paused channel")
	return near, func() {
		resume()
		near.expectDatagrams(far.LocalAddr(), want...)
	}
}

func datagramPause(x *trial) {
	_, resumeAndCheck := x.pausedWithDatagrams()
	resumeAndCheck()
}

func datagramPauseInKernel(x *trial) {
	near, resumeAndCheck := x.pausedWithDatagrams()
	require.Zero(x, near.ch.Loop().Stats().BytesRead, "bytes taken from the kernel during a pause")
	resumeAndCheck()
}

func datagramAddressInUse(x *trial) {
	first := x.bind(nil)
	address := first.ch.LocalAddr().String()
	_, err := first.ch.Loop().Group().ListenPacket(x.limited(), "udp", address, nil)
	x.requireErrno(err, syscall.EADDRINUSE, "the error of a second ListenPacket")
	require.ErrorContains(x, err, address)
}

func datagramClose(x *trial) {
	far := x.correspondent()
	last := &core.Datagram{Data: []byte("last"), Addr: far.LocalAddr()}
	for _, end := range []func(ch *core.Channel){
		func(ch *core.Channel) { ch.Close() },
		func(ch *core.Channel) { require.NoError(x, ch.Loop().Group().Shutdown(x.limited())) },
	} {
		near := x.bind(nil)
		near.write(last)
		end(near.ch)
		near.closesCleanly()
		far.expect(last.Data)
		require.Equal(x, []event{active, inactive}, near.life())
		failure(x, near.ch.Send(last), net.ErrClosed, "a send after the close")
	}
}

func datagramCloseInsideRead(x *trial) {
	far := x.correspondent()
	for _, end := range []func(*core.Context){abort, (*core.Context).Close} {
		near := x.bind(with(core.OnMessage(func(c *core.Context, _ *core.Datagram) { end(c) })))
		release := x.block(near.ch.Loop())
		for range 3 {
			far.send([]byte("x"), near.ch.LocalAddr())
		}
		release()
		receive(x, near.ch.Closed().Done(), "the close future of a channel that was closed in its own read")
		require.Equal(x, 1, near.count(read), "reads")
	}
}

func unixDatagrams(x *trial) {
	x.needUnixDatagrams()
	g := x.group()
	far := x.correspondentAt("unixgram", x.tempPath())
	near := x.bindAt(g, "unixgram", x.tempPath(), echoDatagrams())
	far.echoes(near.ch.LocalAddr())
	x.dialTo(g, far.LocalAddr(), nil).write("connected")
	far.expect([]byte("connected"))
}

func adoptDatagrams(x *trial) {
	socket, err := net.ListenPacket("udp", anyPort)
	require.NoError(x, err)
	ch := success(x, x.group().AdoptAsync(socket.(net.Conn), echoDatagrams()), "Adopt")
	x.correspondent().echoes(ch.LocalAddr())
}

func datagramAddressIsCopied(x *trial) {
	var receivers []net.PacketConn
	for range 2 {
		receiver, err := net.ListenPacket("udp", "127.0.0.1:0")
		require.NoError(x, err)
		x.closeAtEnd(receiver)
		receivers = append(receivers, receiver)
	}
	ch, err := x.group().ListenPacket(x.limited(), "udp", "127.0.0.1:0", nil)
	require.NoError(x, err)
	x.on(ch.Loop(), func() {
		reused := &net.UDPAddr{}
		for _, receiver := range receivers {
			*reused = *receiver.LocalAddr().(*net.UDPAddr)
			_ = ch.Write(&core.Datagram{Data: []byte("x"), Addr: reused})
		}
	})
	for _, receiver := range receivers {
		require.NoError(x, receiver.SetReadDeadline(x.deadline()))
		_, _, err := receiver.ReadFrom(make([]byte, 1))
		require.NoError(x, err, "each receiver's datagram, though the writer reused one address value")
	}
}
