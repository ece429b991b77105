//go:build gyre_kqueue && !(darwin || dragonfly || freebsd || netbsd || openbsd) && !gyre_epoll && !gyre_oio && !gyre_gnet && !gyre_uring

package transport

import "github.com/gyre/gyre/core"

// This does not compile, so that the compiler prints the message.
var chosen func() core.Transport = "gyre: the tag gyre_kqueue needs macOS or a BSD"
