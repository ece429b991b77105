package conformance

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

// TestInterop runs each transport as a client of each, named client/server.
func TestInterop(t *testing.T) {
	for _, client := range builtins {
		t.Run(client.name, func(t *testing.T) {
			transport := client.transport(t)
			for _, server := range builtins {
				t.Run(server.name, func(t *testing.T) {
					runCase(t, transport, by("Interop", talksTo(server.transport(t))).needing(core.CapOSSockets),
						"the contract as a client of "+server.name)
				})
			}
		})
	}
}

func talksTo(transport core.Transport) func(x *trial) {
	return func(x *trial) {
		servers := x.groupOn(transport, core.WithLoops(1), core.WithSendBuffer(socketBuffer), core.WithReadLimit(64*kib))
		clients := x.group()
		s := x.serve(servers, with(echo()))

		client := x.dialTo(clients, s.Addr(), nil)
		client.write(payload(512 * kib))
		client.ch.CloseWrite()
		client.closesCleanly()
		client.expect(payload(512 * kib))
		s.next().closesCleanly()

		x.dialTo(clients, s.Addr(), with(&hooks{active: func(c *core.Context) { c.Write("hello") }}))
		served := s.next()
		served.hear("hello")

		bound := x.bindAt(servers, "udp", anyPort, echoDatagrams())
		sender := x.dialTo(clients, bound.ch.LocalAddr(), nil)
		sender.write("datagram")
		sender.expectDatagrams(bound.ch.LocalAddr(), []byte("datagram"))

		require.NoError(x, clients.Shutdown(x.limited()))
		served.closesCleanly()
	}
}
