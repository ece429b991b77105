//go:build servers

// Command gws is the benchmarks' WebSocket server on gws.
package main

import (
	"bytes"
	"net/http"

	"github.com/lxzan/gws"

	"github.com/gyre/gyre/bench/internal/wspeer"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

func main() { served.Main(listen) }

type echo struct{ gws.BuiltinEventHandler }

func (echo) OnMessage(conn *gws.Conn, message *gws.Message) {
	_ = conn.WriteMessage(message.Opcode, message.Bytes()) // a failure closes the connection
	_ = message.Close()
}

type room struct {
	gws.BuiltinEventHandler
	members wspeer.Room[*gws.Conn]
}

func (r *room) OnMessage(_ *gws.Conn, message *gws.Message) {
	// A broadcaster's queue reads the payload again later.
	broadcaster := gws.NewBroadcaster(message.Opcode, bytes.Clone(message.Bytes()))
	r.members.Each(func(member *gws.Conn) { _ = broadcaster.Broadcast(member) })
	_, _ = broadcaster.Close(), message.Close()
}

func listen(spec served.Spec) (served.Server, error) {
	options := func() *gws.ServerOption {
		return &gws.ServerOption{PermessageDeflate: gws.PermessageDeflate{Enabled: spec.Program == served.WebSocketDeflate}}
	}
	everyone := new(room)
	echoes, joins := gws.NewUpgrader(echo{}, options()), gws.NewUpgrader(everyone, options())
	return wspeer.Listen(spec, func(w http.ResponseWriter, r *http.Request) {
		if conn, err := echoes.Upgrade(w, r); err == nil {
			go conn.ReadLoop()
		}
	}, func(w http.ResponseWriter, r *http.Request) {
		if conn, err := everyone.members.Join(func() (*gws.Conn, error) { return joins.Upgrade(w, r) }); err == nil {
			go conn.ReadLoop()
		}
	})
}
