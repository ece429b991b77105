//go:build servers

// Command gyre is the benchmarks' server on Gyre, without TLS.
package main

import "github.com/gyre/gyre/bench/internal/gyreserver"

func main() { gyreserver.Main(gyreserver.Plain) }
