// This file owns a set of backends, and the order in which a request tries them.

package reverseproxy

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gyre/gyre/codec/internal/weburl"
)

// restTime is how long a backend that could not be reached is tried only after the others.
const restTime = 2 * time.Second

// Backends are servers that can take the same requests. They are used in turn. A request that
// one has provably not handled goes to the next, and that one is then tried last for 2 s. Any
// number of loops and proxies may share them.
type Backends struct {
	all  []*backend
	turn atomic.Uint32
}

type backend struct {
	weburl.Destination
	restsUntil atomic.Pointer[time.Time] // nil unless it has failed lately
}

// NewBackends returns the backends at these addresses, each of which is one of:
//
//	http://host:port   HTTP/1.1; the same as host:port
//	https://host:port  TLS, and HTTP/2 if both the client and the backend speak it
//	h2c://host:port    HTTP/2 in cleartext, which needs a client of package http2
//	unix:/path         HTTP/1.1 on a Unix socket
//	h2c+unix:/path     HTTP/2 on a Unix socket
//
// A URL's user and password are sent as Basic authorization with requests that have none.
func NewBackends(addresses ...string) (*Backends, error) {
	if len(addresses) == 0 {
		return nil, errors.New("reverseproxy: no backend was given")
	}
	set := &Backends{}
	for i, address := range addresses {
		to, err := parseBackend(strings.TrimSpace(address))
		if err != nil {
			return nil, fmt.Errorf("reverseproxy: backend %d: %w", i+1, err)
		}
		set.all = append(set.all, &backend{Destination: to})
	}
	return set, nil
}

func parseBackend(address string) (weburl.Destination, error) {
	if scheme, path, _ := strings.Cut(address, ":"); scheme == "unix" || scheme == "h2c+unix" {
		path = strings.TrimPrefix(path, "//")
		if path == "" {
			return weburl.Destination{}, errors.New("the socket's path is missing")
		}
		return weburl.Destination{Server: weburl.Server{Address: path, Unix: true, HTTP2: scheme != "unix"}, Host: "localhost"}, nil
	}
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	to, err := weburl.Parse(address, "http")
	if err == nil && to.Target != "/" {
		err = errors.New("the URL has a path or a query: to add one to requests, change Forward.Head.Target")
	}
	return to, err
}

func (b *backend) resting() bool {
	until := b.restsUntil.Load()
	if until != nil && time.Now().After(*until) {
		// One request tries it again, while the others still keep away.
		next := time.Now().Add(restTime)
		return !b.restsUntil.CompareAndSwap(until, &next)
	}
	return until != nil
}

func (b *backend) failed() {
	until := time.Now().Add(restTime)
	b.restsUntil.Store(&until)
}

func (b *backend) answered() {
	if b.restsUntil.Load() != nil {
		b.restsUntil.Store(nil)
	}
}

// pick returns the next backend that has not been tried, or nil. One that rests is picked only if
// there is no other.
func (s *Backends) pick(tried map[*backend]bool) *backend {
	var last *backend
	for range s.all {
		b := s.next()
		switch {
		case tried[b]:
		case len(s.all) == 1 || !b.resting():
			return b
		default:
			last = b
		}
	}
	// Other loops take turns meanwhile, so the pass above may have missed some.
	for _, b := range s.all {
		if !tried[b] && (last == nil || b.restsUntil.Load() == nil) {
			last = b
		}
	}
	return last
}

func (s *Backends) next() *backend {
	if len(s.all) == 1 {
		return s.all[0]
	}
	return s.all[s.turn.Add(1)%uint32(len(s.all))]
}
