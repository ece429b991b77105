//go:build servers && linux

// Command net is the benchmarks' server on package net, with a goroutine for each connection.
package main

import (
	"crypto/tls"
	"errors"
	"net"
	"time"

	"github.com/gyre/gyre/bench/internal/micro"
	"github.com/gyre/gyre/bench/internal/plainserver"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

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
	case served.Echo, served.Panic, served.Dump, served.Spill, plainserver.Echo, plainserver.Offloaded:
	case served.Frames:
		return plainserver.Accept(listener, answerFrames), nil
	case served.Broadcast:
		return plainserver.Accept(listener, (&room{members: map[net.Conn]struct{}{}}).serve), nil
	case served.TLS:
		certificate, err := tls.X509KeyPair(spec.Cert, spec.Key)
		if err != nil {
			return served.Server{}, err
		}
		listener = tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{certificate}})
	default:
		return served.Server{}, spec.Unsupported()
	}
	return plainserver.Serve(listener, spec.Program), nil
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
