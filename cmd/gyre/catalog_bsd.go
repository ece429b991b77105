//go:build darwin || dragonfly || freebsd || netbsd || openbsd

package main

import (
	"github.com/gyre/gyre/transport/gnet"
	"github.com/gyre/gyre/transport/kqueue"
	"github.com/gyre/gyre/transport/oio"
)

func catalog() []entry {
	return []entry{
		{kqueue.New(), "gyre_kqueue", 1},
		{gnet.New(), "gyre_gnet", 2},
		{oio.New(), "gyre_oio", 1},
		{oio.NewThreaded(), "", 3},
	}
}
