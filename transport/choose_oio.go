//go:build (gyre_oio || !(linux || darwin || dragonfly || freebsd || netbsd || openbsd)) && !gyre_epoll && !gyre_kqueue && !gyre_gnet && !gyre_uring

package transport

import (
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/oio"
)

func chosen() core.Transport { return oio.New() }
