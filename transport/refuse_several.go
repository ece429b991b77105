//go:build (gyre_epoll && (gyre_kqueue || gyre_oio || gyre_gnet || gyre_uring)) || (gyre_kqueue && (gyre_oio || gyre_gnet || gyre_uring)) || (gyre_oio && (gyre_gnet || gyre_uring)) || (gyre_gnet && gyre_uring)

package transport

import "github.com/gyre/gyre/core"

// This does not compile, so that the compiler prints the message.
var chosen func() core.Transport = "gyre: give only one of the tags gyre_epoll, gyre_kqueue, gyre_oio, gyre_gnet and gyre_uring"
