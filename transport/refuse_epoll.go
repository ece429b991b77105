//go:build gyre_epoll && !linux && !gyre_kqueue && !gyre_oio && !gyre_gnet && !gyre_uring

package transport

import "github.com/gyre/gyre/core"

// This does not compile, so that the compiler prints the message.
var chosen func() core.Transport = "gyre: the tag gyre_epoll needs Linux"
