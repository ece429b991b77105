//go:build gyre_uring && !linux && !gyre_epoll && !gyre_kqueue && !gyre_oio && !gyre_gnet

package transport

import "github.com/gyre/gyre/core"

// This does not compile, so that the compiler prints the message.
var chosen func() core.Transport = "gyre: the tag gyre_uring needs Linux"
