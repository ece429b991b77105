package oio

import "github.com/gyre/gyre/core"

// NewPortable returns what New does on Windows.
func NewPortable(options ...Option) core.Transport {
	return newTransport("oio", newPortableLoop, options)
}
