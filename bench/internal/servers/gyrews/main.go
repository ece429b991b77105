//go:build servers

// Command gyrews is the benchmarks' WebSocket server on Gyre.
package main

import (
	"github.com/gyre/gyre/bench/internal/gyreserver"
	"github.com/gyre/gyre/bench/internal/gyresockets"
)

func main() { gyreserver.Main(gyresockets.Initializer) }
