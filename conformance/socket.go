package conformance

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"

	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

func socketRules() []rule {
	rules := []rule{
		must("A transport talks to package net, as client and as server.",
			by("NetClient", netClient), by("NetServer", netServer)),
		must("Addresses are spelled as package net takes them: IPv4, IPv6 and host names.",
			by("IPv6", ipv6), by("HostName", hostName), by("Zone", linkLocalStream)),
		must("Unix stream sockets behave as TCP does, except that their peer may take an abort for a clean EOF. Closing a listener removes its file.",
			by("Unix", unixStream)),
		must("Socket options reach dialled and accepted sockets alike. No-delay and keep-alive are on by default, and every descriptor is close-on-exec.",
			by("Options", socketOptions)),
		must("`WithLocalAddr` chooses a dial's source. `WithControl` sees each socket before it binds or connects, and its error fails the call.",
			by("LocalAddr", localAddr), by("Control", control)),
		must("With `WithReusePort` several listeners bind one port, and share its connections where the system does that.",
			by("ReusePort", reusePort)),
		must("`AdoptAsync` and `AdoptListener` take over sockets of package net, with whatever waits in them, and close them on failure.",
			by("Adopt", adoptConn), by("AdoptListener", adoptListener), by("AdoptFails", adoptFails)),
		must("An adopted listener's options reach the connections that were waiting in it too.",
			by("OptionsOfWaiting", optionsOfWaitingConnections)),
		must("Closing a listener that is shared leaves the connections that it has not served to its successor. A Unix listener removes only its own file.",
			by("Handover", handoverDuringBurst), by("SuccessorsFile", successorKeepsItsFile)),
		must("No socket blocks its loop: not one that was set to linger, nor one whose copy was made blocking.",
			by("Linger", lingeringSockets), by("MadeBlocking", listenerMadeBlocking), by("MadeBlockingInPause", pausedListenerMadeBlocking),
			by("StreamMadeBlocking", streamMadeBlocking), by("JoinedMadeBlocking", joinedStreamMadeBlocking)),
		must("An adopted connection takes the socket options that are named for it or its group, and keeps the rest as they were.",
			by("OptionsOfAdopted", adoptedSocketsTakeNamedOptions)),
		must("`SyscallConn` reads and sets an open channel's options, from any goroutine. It never reaches a socket that reuses the channel's descriptor.",
			by("SyscallConn", optionsOfOpenChannel), by("SyscallConnAndClose", controlOutlivesClose), by("AbortInsideControl", abortInsideControl),
			by("Credentials", peerCredentials), by("Multicast", joinMulticast).needing(core.CapDatagrams)),
		must("A channel that answers and closes while its TCP peer is still sending does not reset it. It discards input until that stops, for at most 5 s.",
			by("RefusedUpload", refusedUploadIsNotReset), by("EndlessUpload", refusedUploadIsCutOff)),
		must("A connection limit also bounds the channels that it has refused, and a listener waits for loops that fall behind, so descriptors are bounded too.",
			by("LimitBoundsDescriptors", limitBoundsDescriptors), by("AcceptingWaitsForLoops", acceptingWaitsForLoops)),
		must("A dial or a listen that fails gives a `*net.OpError`, whichever of its deadline, its group's shutdown and the network is first.",
			by("OpErrors", dialErrorsAreNetErrors).needing(core.CapDatagrams)),
	}
	return allNeeding(core.CapOSSockets, rules)
}

func allNeeding(capability core.Capability, rules []rule) []rule {
	for _, r := range rules {
		for i, c := range r.cases {
			r.cases[i] = c.needing(capability)
		}
	}
	return rules
}

func (x *trial) dialNet(addr net.Addr) *peer {
	conn, err := new(net.Dialer).DialContext(x.limited(), addr.Network(), addr.String())
	require.NoError(x, err)
	return x.newPeer(conn)
}

func (x *trial) listenNet() net.Listener {
	listener, err := net.Listen("tcp", anyPort)
	require.NoError(x, err)
	x.closeAtEnd(listener)
	return listener
}

// converse has an echoing channel's far end send, half-close and read it all.
func (x *trial) converse(near *probe, far *peer) {
	data := payload(mib)
	x.spawn(func() {
		far.send(data)
		far.closeWrite()
	})
	far.expect(data)
	far.expectEOF()
	_ = far.Close() // under TLS this fails to say goodbye twice
	near.closesCleanly()
}

func netClient(x *trial) {
	s := x.serve(x.group(), with(echo()))
	far := x.dialNet(s.Addr())
	x.converse(s.next(), far)
}

func netServer(x *trial) {
	listener := x.listenNet()
	near := x.dialTo(x.group(), listener.Addr(), with(echo()))
	x.converse(near, x.acceptRaw(listener))
}

func (x *trial) needIPv6() {
	listener, err := net.Listen("tcp6", "[::1]:0")
	if err != nil {
		x.skipOnThisMachine("has no IPv6 loopback: " + err.Error())
	}
	require.NoError(x, listener.Close())
}

func ipv6(x *trial) {
	x.needIPv6()
	g := x.group()
	s := x.serveAt(g, "tcp6", "[::1]:0", with(echo()))
	client := x.dialTo(g, s.Addr(), nil)
	client.write("hello")
	client.hear("hello")
	remote := s.next().ch.RemoteAddr()
	require.Equal(x, client.ch.LocalAddr().String(), remote.String())
	require.True(x, remote.(*net.TCPAddr).IP.Equal(net.IPv6loopback), "expected ::1 in %v", remote)
}

// linkLocal returns an address to listen on that has the loopback's zone.
func (x *trial) linkLocal() string {
	devices, err := net.Interfaces()
	require.NoError(x, err)
	for _, device := range devices {
		addrs, _ := device.Addrs() // without them the case is skipped
		for _, addr := range addrs {
			if ip, ok := addr.(*net.IPNet); ok && device.Flags&net.FlagLoopback != 0 && ip.IP.To4() == nil && ip.IP.IsLinkLocalUnicast() {
				return net.JoinHostPort(ip.IP.String()+"%"+device.Name, "0")
			}
		}
	}
	x.skipOnThisMachine("has no link-local address on its loopback")
	return ""
}

func linkLocalStream(x *trial) {
	near, far := x.serveAt(x.group(), "tcp6", x.linkLocal(), nil).connect()
	require.Equal(x, far.LocalAddr(), near.ch.RemoteAddr())
	require.Equal(x, far.RemoteAddr(), near.ch.LocalAddr())
}

func hostName(x *trial) {
	hostsFileOnly := net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) { return nil, errTest }}
	if _, err := hostsFileOnly.LookupIP(x.limited(), "ip4", "localhost"); err != nil {
		x.skipOnThisMachine("has no localhost in its hosts file")
	}
	g := x.group()
	s := x.serveAt(g, "tcp4", "localhost:0", nil)
	_, port, err := net.SplitHostPort(s.Addr().String())
	require.NoError(x, err)
	ch, err := g.Dial(x.limited(), "tcp4", net.JoinHostPort("localhost", port), nil)
	require.NoError(x, err)
	require.Equal(x, ch.LocalAddr().String(), s.next().ch.RemoteAddr().String())
}

// tempPath returns a name in a new directory, short enough for a Unix socket.
func (x *trial) tempPath() string {
	dir, err := os.MkdirTemp("", "gyre")
	if err != nil {
		x.skipOnThisMachine("has no temporary directory: " + err.Error())
	}
	x.cleanup(func() { require.NoError(x, os.RemoveAll(dir)) })
	return filepath.Join(dir, "f")
}

func unixStream(x *trial) {
	path := x.tempPath()
	g := x.group()
	s := x.serveAt(g, "unix", path, with(echo()))
	require.Equal(x, path, s.Addr().String())
	x.converse(s.connect())

	client := x.dialTo(g, s.Addr(), nil)
	require.Equal(x, path, client.ch.RemoteAddr().String())
	require.Equal(x, path, s.next().ch.LocalAddr().String())
	client.write(payload(mib))
	client.ch.CloseWrite()
	client.closesCleanly()
	client.expect(payload(mib))

	near, far := s.connect()
	near.write(payload(mib))
	near.ch.Close()
	far.expect(payload(mib))
	far.expectEOF()

	_, err := g.Listen(x.limited(), "unix", path, nil)
	x.requireErrno(err, syscall.EADDRINUSE, "the error of a second Listen")
	success(x, s.Close(), "the listener's Close")
	_, err = os.Lstat(path)
	require.ErrorIs(x, err, os.ErrNotExist, "expected the socket's file to be removed")
	_, err = g.Dial(x.limited(), "unix", path, nil)
	require.ErrorContains(x, err, path)
}

func localAddr(x *trial) {
	g := x.group()
	s := x.serve(g, nil)
	near := x.dialTo(g, s.Addr(), nil, core.WithLocalAddr(anyPort))
	require.Equal(x, near.ch.LocalAddr().String(), s.next().ch.RemoteAddr().String())
	// A source that cannot be had shows that the option is heeded.
	_, err := g.Dial(x.limited(), "tcp", s.Addr().String(), x.neverInitialized, core.WithLocalAddr(x.listenNet().Addr().String()))
	x.requireErrno(err, syscall.EADDRINUSE, "a dial from an address in use")
	_, err = g.Dial(x.limited(), "tcp", s.Addr().String(), x.neverInitialized, core.WithLocalAddr("127.0.0.1:99999"))
	require.ErrorContains(x, err, "99999")
}

func control(x *trial) {
	g := x.group()
	seen := make(chan string, 4)
	watch := core.WithControl(func(_, address string, raw syscall.RawConn) error {
		return raw.Control(func(uintptr) { seen <- address })
	})
	s := x.serve(g, nil, watch)
	require.Equal(x, anyPort, receive(x, seen, "control to see the listener"))
	x.dialTo(g, s.Addr(), nil, watch)
	require.Equal(x, s.Addr().String(), receive(x, seen, "control to see the dial"))

	refuse := core.WithControl(func(string, string, syscall.RawConn) error { return errTest })
	_, err := g.Listen(x.limited(), "tcp", anyPort, nil, refuse)
	require.ErrorIs(x, err, errTest)
	_, err = g.Dial(x.limited(), "tcp", s.Addr().String(), x.neverInitialized, refuse)
	require.ErrorIs(x, err, errTest)
}

func reusePort(x *trial) {
	g := x.group(core.WithLoops(2))
	if runtime.GOOS == "windows" {
		_, err := g.Listen(x.limited(), "tcp", anyPort, nil, core.WithReusePort(true))
		x.requireUnsupported(err, "WithReusePort on Windows")
		return
	}
	first := x.serve(g, with(echo()), core.WithReusePort(true))
	second := x.serveAt(g, "tcp", first.Addr().String(), with(echo()), core.WithReusePort(true))
	shares := slices.Contains([]string{"linux", "freebsd", "dragonfly"}, runtime.GOOS)
	for tries := 0; shares && (len(first.accepted) == 0 || len(second.accepted) == 0); tries++ {
		require.Less(x, tries, 64, "expected both listeners to get some of the connections")
		x.dialRaw(first.Addr()).ping()
	}
	success(x, first.Close(), "the first listener's Close")
	x.dialRaw(second.Addr()).ping()
}

func adoptConn(x *trial) {
	listener := x.listenNet()
	far := x.dialNet(listener.Addr())
	conn, err := listener.Accept()
	require.NoError(x, err)
	far.say("waiting")
	require.NoError(x, conn.SetDeadline(x.after(-glance)), "a deadline left over from the socket's past")
	near := x.newProbe()
	ch := success(x, x.group().AdoptAsync(conn, near.before(with(echo()))), "Adopt")
	require.Equal(x, far.LocalAddr().String(), ch.RemoteAddr().String())
	far.hear("waiting")
	x.converse(near, far)
}

func adoptListener(x *trial) {
	socket, err := net.Listen("tcp", anyPort)
	require.NoError(x, err)
	early := x.dialNet(socket.Addr())
	listener, err := x.group().AdoptListener(x.limited(), socket, with(echo()))
	require.NoError(x, err)
	require.Equal(x, socket.Addr().String(), listener.Addr().String())
	early.ping()
	x.dialNet(listener.Addr()).ping()
	success(x, listener.Close(), "the listener's Close")
	_, err = net.Dial("tcp", listener.Addr().String())
	x.requireErrno(err, syscall.ECONNREFUSED, "a dial to the closed listener")
}

func adoptFails(x *trial) {
	g := x.group()
	listener := x.listenNet()
	closed := x.dialNet(listener.Addr())
	x.acceptRaw(listener)
	closed.hangUp()
	// A transport may find out only when it first reads.
	ch, err := outcome(x, g.AdoptAsync(closed.Conn, nil), "adopting a closed connection")
	if err == nil {
		_, err = outcome(x, ch.Closed(), "the close of a channel on a closed connection")
	}
	require.Error(x, err, "expected adopting a closed connection to fail")

	require.NoError(x, g.Shutdown(x.limited()))
	failure(x, g.AdoptAsync(x.dialNet(listener.Addr()).Conn, x.neverInitialized), core.ErrShutdown, "Adopt after Shutdown")
	x.acceptRaw(listener).expectEnd()
	_, err = g.AdoptListener(x.limited(), listener, nil)
	require.ErrorIs(x, err, core.ErrShutdown)
	require.ErrorIs(x, listener.Close(), net.ErrClosed, "expected the refused listener to have been closed")
}
