//go:build !linux && !darwin && !dragonfly && !freebsd && !netbsd && !openbsd

package oio

import "github.com/gyre/gyre/core"

func newGoroutineLoop(base *core.Loop) (core.Driver, error) { return newPortableLoop(base) }
