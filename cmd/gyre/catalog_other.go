//go:build !(linux || darwin || dragonfly || freebsd || netbsd || openbsd)

package main

import "github.com/gyre/gyre/transport/oio"

func catalog() []entry { return []entry{{oio.New(), "gyre_oio", 1}} }
