//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package gnet

import (
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/internal/netsock"
)

// New returns the transport. Any goroutine may call it.
func New() core.Transport { return transport{} }

type transport struct{ netsock.Network }

func (transport) Info() core.TransportInfo {
	return core.TransportInfo{Name: "gnet", Lacks: core.CapSelectStrategy | core.CapRebuild}
}

func (transport) NewLoop(base *core.Loop) (core.Driver, error) {
	return &loop{Loop: base, streams: map[int]*stream{}}, nil
}
