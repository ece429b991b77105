//go:build linux

// Command net is the benchmarks' server on package net, with a goroutine for each connection.
package main

import (
	"crypto/tls"
	"errors"
	"net"
	"time"

	"github.com/gyre/gyre/bench/internal/micro"
	"github.com/gyre/gyre/internal/measure/served"
)

// A connection's buffer starts small, and grows whenever a read fills it.
const firstBuffer, largestBuffer = 1 << 10, 64 << 10

func main() { served.Main(listen, micro.Timers.Handle(timers)) }

func listen(spec served.Spec) (served.Server, error) {
	if spec.Program == served.UDP {
		return listenUDP(spec)
	}
	listener, err := net.Listen("tcp4", spec.Addr)
	if err != nil {
		return served.Server{}, err
	}
	switch spec.Program {
	case served.Echo, served.Panic, served.Dump, served.Spill:
	case served.TLS:
		certificate, err := tls.X509KeyPair(spec.Cert, spec.Key)
		if err != nil {
			return served.Server{}, err
		}
		listener = tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{certificate}})
	default:
		return served.Server{}, spec.Unsupported()
	}
	go accept(listener, spec.Program)
	return served.Server{Addr: listener.Addr().String(), Stop: listener.Close}, nil
}

func accept(listener net.Listener, program served.Program) {
	for {
		conn, err := listener.Accept()
		switch {
		case err == nil:
			go serve(conn, program)
		case errors.Is(err, net.ErrClosed):
			return
		default:
			time.Sleep(10 * time.Millisecond)
		}
	}
}

func serve(conn net.Conn, program served.Program) {
	defer func() { _ = conn.Close() }()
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

func timers(count int) (time.Duration, error) {
	timers := make([]*time.Timer, count)
	task := func() {}
	start := time.Now()
	for i := range timers {
		timers[i] = time.AfterFunc(micro.Delay(i), task)
	}
	for _, timer := range timers {
		if !timer.Stop() {
			return 0, errors.New("a timer could not be stopped")
		}
	}
	return time.Since(start), nil
}
