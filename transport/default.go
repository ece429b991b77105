// Package transport chooses a transport at build time.
package transport

import (
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/epoll"
)

// Default returns the transport of this build. Any goroutine may call it.
func Default() core.Transport { return epoll.New() }
