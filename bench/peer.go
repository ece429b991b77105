//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"time"
)

// This file is what a slow or rude client is made of.

var errCorrupt = errors.New("a wrong byte arrived")

func dial(ctx context.Context, addr netip.AddrPort) (*net.TCPConn, error) {
	dialer := net.Dialer{Timeout: patience}
	return dialer.DialTCP(ctx, "tcp4", netip.AddrPort{}, addr)
}

func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0)
	_ = conn.Close()
}

// sendUntilStuck writes data until the server takes no more of it.
func sendUntilStuck(conn net.Conn, data []byte) (sent int, err error) {
	for sent < len(data) {
		if err := conn.SetWriteDeadline(time.Now().Add(2 * settle)); err != nil {
			return sent, err
		}
		n, err := conn.Write(data[sent:])
		if sent += n; err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			return sent, err
		}
		if n == 0 {
			break
		}
	}
	return sent, nil
}

// receive reads and checks want, resting after every 64 KiB. If toEnd is true it
// goes on until the stream ends, and so always returns an error: io.EOF at best.
func receive(conn net.Conn, want []byte, rest time.Duration, toEnd bool) (n int, err error) {
	buffer := make([]byte, 64<<10)
	for rested := 0; toEnd || n < len(want); {
		room := buffer
		if !toEnd {
			room = buffer[:min(len(buffer), len(want)-n)]
		}
		if err := conn.SetReadDeadline(time.Now().Add(patience)); err != nil {
			return n, err
		}
		got, err := conn.Read(room)
		if !bytes.HasPrefix(want[n:], room[:got]) {
			return n, errCorrupt
		}
		if n += got; err != nil {
			return n, err
		}
		if n-rested >= len(buffer) {
			time.Sleep(rest)
			rested = n
		}
	}
	return n, nil
}

func ping(conn net.Conn) error {
	message := []byte("ping")
	if _, err := conn.Write(message); err != nil {
		return err
	}
	_, err := receive(conn, message, 0, false)
	return err
}
