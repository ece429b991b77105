// This file holds the cases for listeners that pass from one owner to another.

package conformance

import (
	"net"
	"os"
	"runtime"

	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

// sharedListener returns a listener, and a copy of it such as a successor
// process would inherit.
func (x *trial) sharedListener() (net.Listener, *os.File) {
	if runtime.GOOS == "windows" {
		x.skipOnThisMachine("does not share listeners by duplicating them")
	}
	socket := x.listenNet()
	shared, err := socket.(*net.TCPListener).File()
	require.NoError(x, err)
	x.closeAtEnd(shared)
	return socket, shared
}

func (x *trial) adopt(g *core.Group, socket net.Listener, initialize core.Initializer, options ...core.ChannelOption) *core.Listener {
	listener, err := g.AdoptListener(x.limited(), socket, initialize, options...)
	require.NoError(x, err, "expected AdoptListener to succeed")
	return listener
}

func handoverDuringBurst(x *trial) {
	const burst = 100 // within every system's default accept queue
	socket, shared := x.sharedListener()
	var clients []*peer
	for range burst {
		clients = append(clients, x.dialNet(socket.Addr()))
	}
	g := x.group()
	listeners := make(chan *core.Listener, 1)
	first := x.adopt(g, socket, func(ch *core.Channel) error {
		listener := <-listeners
		listeners <- listener
		listener.Close()
		return ch.Pipeline().Add(echo())
	})
	listeners <- first
	success(x, first.Closed(), "the first listener's Close")

	inherited, err := net.FileListener(shared)
	require.NoError(x, err)
	x.adopt(g, inherited, with(echo()))
	for _, client := range clients {
		client.ping()
	}
}

// listenerMadeBlocking does what os/exec does to a file in ExtraFiles.
func listenerMadeBlocking(x *trial) {
	socket, shared := x.sharedListener()
	listener := x.adopt(x.group(), socket, with(echo()))
	x.dialNet(listener.Addr()).ping()
	shared.Fd()
	x.dialNet(listener.Addr()).ping()
	x.on(listener.Loop(), func() {})
}

func successorKeepsItsFile(x *trial) {
	g, path := x.group(), x.tempPath()
	first := x.serveAt(g, "unix", path, nil)
	require.NoError(x, os.Remove(path))
	second := x.serveAt(g, "unix", path, with(echo()))
	success(x, first.Close(), "the first listener's Close")
	x.dialRaw(second.Addr()).ping()
	success(x, second.Close(), "the second listener's Close")
	_, err := os.Lstat(path)
	require.ErrorIs(x, err, os.ErrNotExist, "expected a listener to remove its own file")
}
