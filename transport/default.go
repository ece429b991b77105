// Package transport chooses a transport at build time, and links only that one.
//
// With no tag it is epoll on Linux, kqueue on macOS and the BSDs, and OIO
// elsewhere. One build tag picks another:
//
//	gyre_epoll   Linux
//	gyre_uring   Linux
//	gyre_kqueue  macOS and the BSDs
//	gyre_gnet    Linux, macOS and the BSDs
//	gyre_oio     every system
//
// Two tags, or one that the system lacks, fail the build with a message that
// says so. To choose at run time, import the transports' own packages instead.
package transport

import "github.com/gyre/gyre/core"

// Default returns the transport of this build. Any goroutine may call it.
func Default() core.Transport { return chosen() }
