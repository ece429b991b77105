//go:build gyre_uring && linux && !gyre_epoll && !gyre_kqueue && !gyre_oio && !gyre_gnet

package transport

import (
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/uring"
)

func chosen() core.Transport { return uring.New() }
