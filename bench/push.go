//go:build linux

package main

// This file has the row and the fault of a server that many peers stay connected to.

import (
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"time"

	"github.com/gyre/gyre/internal/measure/load"
	"github.com/gyre/gyre/internal/measure/served"
)

func init() {
	gyrePrograms[served.Broadcast], gyrePrograms[served.Frames] = "gyrepush", "gyrepush"
	addRows(row{"broadcast", "Deliveries of a broadcast to 10,000 connections, 256 B", []string{"gyre", "gnet", "net", "gyre-uring"},
		throughput{program: served.Broadcast, load: load.Config{Busy: 10_000, Size: 256, Fanout: true}, target: level}.measure})
}

// stopShortOfFrames asks whether peers that never finish can make a server hold all that they send.
func stopShortOfFrames(ctx context.Context, p *patient) (outcome, error) {
	const peers = 300
	// What is counted may be two thirds of what is held, and the collector lets the heap double.
	const bound = 3 * served.InputBudget
	frame := make([]byte, served.MaxFrame)
	binary.BigEndian.PutUint32(frame, served.MaxFrame-served.FrameHeader)
	var conns []*net.TCPConn
	defer func() {
		for _, conn := range conns {
			reset(conn)
		}
	}()
	for range peers {
		conn, err := dial(ctx, p.Addr)
		if err != nil {
			return outcome{}, err
		}
		conns = append(conns, conn)
		_, _ = sendUntilStuck(conn, frame[:len(frame)-1]) // the server may well drop this peer
	}
	time.Sleep(settle)
	resident, err := p.Server.Resident()
	if err != nil {
		return outcome{false, "the process dies"}, nil
	}

	prompt, err := dial(ctx, p.Addr)
	if err != nil {
		return outcome{}, err
	}
	defer reset(prompt)
	if _, err = sendUntilStuck(prompt, frame); err == nil {
		_, err = receive(prompt, frame[:served.FrameHeader], 0, false)
	}
	if err != nil {
		return outcome{false, fmt.Sprintf("holds %s, and fails a prompt peer", mebibytes(resident))}, nil
	}
	return outcome{resident < bound, "holds " + mebibytes(resident)}, nil
}
