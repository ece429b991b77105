package oio

import (
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

func TestEcho(t *testing.T) {
	for _, tr := range []core.Transport{New(), NewThreaded(), newTransport("p", newPortableLoop, nil)} {
		g, err := core.NewGroup(tr)
		require.NoError(t, err)
		l, err := g.Listen(t.Context(), "tcp", "127.0.0.1:0", func(ch *core.Channel) error {
			return ch.Pipeline().Add(core.OnMessage(func(c *core.Context, in *core.Buffer) { c.Write(in) }))
		})
		require.NoError(t, err)
		c, err := net.Dial("tcp", l.Addr().String())
		require.NoError(t, err)
		go func() { _, _ = c.Write(make([]byte, 20<<20)); _ = c.(*net.TCPConn).CloseWrite() }()
		n, err := io.Copy(io.Discard, c)
		require.NoError(t, err)
		require.EqualValues(t, 20<<20, n)
		require.NoError(t, c.Close())
		require.NoError(t, g.Shutdown(t.Context()))
	}
}
