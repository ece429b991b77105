package main

import (
	"github.com/gyre/gyre/transport/epoll"
	"github.com/gyre/gyre/transport/gnet"
	"github.com/gyre/gyre/transport/oio"
	"github.com/gyre/gyre/transport/uring"
)

func catalog() []entry {
	return []entry{
		{epoll.New(), "gyre_epoll", 1},
		{uring.New(), "gyre_uring", 1},
		{gnet.New(), "gyre_gnet", 2},
		{oio.New(), "gyre_oio", 1},
		{oio.NewThreaded(), "", 2},
	}
}
