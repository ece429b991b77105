//go:build servers

// Command nethttpecho is net/http on package net, for comparison with net/http on netconn.
package main

import (
	"net"

	"github.com/gyre/gyre/bench/internal/plainserver/httpecho"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

func main() {
	served.Main(func(spec served.Spec) (served.Server, error) {
		listener, err := net.Listen("tcp4", spec.Addr)
		if err != nil {
			return served.Server{}, err
		}
		return httpecho.Serve(listener), nil
	})
}
