//go:build servers

// Package wspeer is what the WebSocket peers on net/http share. Each serves what
// examples/push does: /ws echoes, and /room sends each message to every member.
package wspeer

import (
	"net"
	"net/http"
	"sync"

	"github.com/gyre/gyre/internal/tools/measure/served"
)

// Listen serves the two paths on net/http.
func Listen(spec served.Spec, echo, room http.HandlerFunc) (served.Server, error) {
	listener, err := net.Listen("tcp4", spec.Addr)
	if err != nil {
		return served.Server{}, err
	}
	server := &http.Server{Handler: Routes(echo, room)}
	go func() { _ = server.Serve(listener) }() // the load reports a server that has stopped
	return served.Server{Addr: listener.Addr().String(), Stop: server.Close}, nil
}

// Routes returns the handler for the two paths.
func Routes(echo, room http.HandlerFunc) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/ws", echo)
	mux.Handle("/room", room)
	return mux
}

// A Room is a list of connections. Members never leave, as the load keeps them to the end.
type Room[C any] struct {
	mu      sync.Mutex
	members []C
}

// Join holds the lock during the upgrade, so that a client which has its answer misses nothing.
func (r *Room[C]) Join(upgrade func() (C, error)) (C, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	member, err := upgrade()
	if err == nil {
		r.members = append(r.members, member)
	}
	return member, err
}

// Each calls send for every member, one broadcast at a time.
func (r *Room[C]) Each(send func(C)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, member := range r.members {
		send(member)
	}
}
