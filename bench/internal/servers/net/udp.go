//go:build servers && linux

package main

// This file is the UDP echo, on the calls of package net that allocate nothing.

import (
	"errors"
	"net"

	"github.com/gyre/gyre/internal/tools/measure/served"
)

func listenUDP(spec served.Spec) (served.Server, error) {
	socket, err := net.ListenPacket("udp4", spec.Addr)
	if err != nil {
		return served.Server{}, err
	}
	go echoDatagrams(socket.(*net.UDPConn))
	return served.Server{Addr: socket.LocalAddr().String(), Stop: socket.Close}, nil
}

func echoDatagrams(socket *net.UDPConn) {
	for buffer := make([]byte, 64<<10); ; {
		n, from, err := socket.ReadFromUDPAddrPort(buffer)
		if err == nil {
			_, err = socket.WriteToUDPAddrPort(buffer[:n], from)
		}
		if errors.Is(err, net.ErrClosed) {
			return
		}
	}
}
