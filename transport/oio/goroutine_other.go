//go:build !linux && !darwin && !dragonfly && !freebsd && !netbsd && !openbsd

package oio

import "github.com/gyre/gyre/core"

// Windows has Unix sockets only for streams.
const systemLacks = core.CapUnixDatagrams

func newGoroutineLoop(base *core.Loop) (core.Driver, error) { return newPortableLoop(base) }
