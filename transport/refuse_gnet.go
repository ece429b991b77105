//go:build gyre_gnet && !(linux || darwin || dragonfly || freebsd || netbsd || openbsd) && !gyre_epoll && !gyre_kqueue && !gyre_oio && !gyre_uring

package transport

import "github.com/gyre/gyre/core"

// This does not compile, so that the compiler prints the message.
var chosen func() core.Transport = "gyre: the tag gyre_gnet needs Linux, macOS or a BSD"
