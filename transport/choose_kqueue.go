//go:build (darwin || dragonfly || freebsd || netbsd || openbsd) && !gyre_epoll && !gyre_oio && !gyre_gnet && !gyre_uring

package transport

import (
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/kqueue"
)

func chosen() core.Transport { return kqueue.New() }
