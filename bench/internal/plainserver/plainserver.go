// Package plainserver holds the servers that are written for a [net.Listener], so
// that package net and netconn run the same code.
package plainserver

import (
	"errors"
	"net"
	"time"

	"github.com/gyre/gyre/internal/tools/measure/served"
)

// The programs that do their work in goroutines.
const (
	Echo      served.Program = "goroutine-echo" // a goroutine for each connection
	Offloaded served.Program = "offloaded-echo" // on Gyre, an executor for each message
	HTTP      served.Program = "net-http-echo"  // net/http answers with the path
)

// A connection's buffer starts small, and grows whenever a read fills it.
const firstBuffer, largestBuffer = 1 << 10, 64 << 10

// Serve runs program on the listener's connections, a goroutine for each.
func Serve(listener net.Listener, program served.Program) served.Server {
	return Accept(listener, func(conn net.Conn) { serve(conn, program) })
}

// Accept gives each connection to handle on a goroutine of its own, and then closes it.
func Accept(listener net.Listener, handle func(net.Conn)) served.Server {
	go func() {
		for {
			conn, err := listener.Accept()
			switch {
			case err == nil:
				go func() {
					defer func() { _ = conn.Close() }()
					handle(conn)
				}()
			case errors.Is(err, net.ErrClosed):
				return
			default:
				time.Sleep(10 * time.Millisecond)
			}
		}
	}()
	return served.Server{Addr: listener.Addr().String(), Stop: listener.Close}
}

func serve(conn net.Conn, program served.Program) {
	for buffer := make([]byte, firstBuffer); ; {
		n, err := conn.Read(buffer)
		if n == 0 && err != nil {
			return
		}
		data := buffer[:n]
		switch program {
		case served.Panic:
			served.PanicIfAsked(data)
		case served.Dump, served.Spill:
			data = served.DumpBytes()
		}
		if _, err := conn.Write(data); err != nil || program == served.Dump {
			return
		}
		if n == len(buffer) && n < largestBuffer {
			buffer = make([]byte, 2*n)
		}
	}
}
