//go:build linux && !gyre_kqueue && !gyre_oio && !gyre_gnet && !gyre_uring

package transport

import (
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/epoll"
)

func chosen() core.Transport { return epoll.New() }
