//go:build gyre_gnet && (linux || darwin || dragonfly || freebsd || netbsd || openbsd) && !gyre_epoll && !gyre_kqueue && !gyre_oio && !gyre_uring

package transport

import (
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/gnet"
)

func chosen() core.Transport { return gnet.New() }
