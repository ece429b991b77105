//go:build linux

package main

// This file has the row and the fault of a server that many peers stay connected to.

import (
	"context"
	"encoding/binary"
	"fmt"
	"net"

	"github.com/gyre/gyre/internal/tools/measure/load"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

func init() {
	gyrePrograms[served.Broadcast], gyrePrograms[served.Frames] = "gyrepush", "gyrepush"
	addRows(row{"broadcast", "Deliveries of a broadcast to 10,000 connections, 256 B", []string{"gyre", "gnet", "net", "gyre-uring"},
		throughput{program: served.Broadcast, load: load.Config{Busy: 10_000, Size: 256, Fanout: true}, target: level}.measure})
}

// stopShortOfFrames asks whether peers that never finish can make a server hold all that they send.
func stopShortOfFrames(ctx context.Context, p *patient) (outcome, error) {
	const peers = 300
	const bound = served.MemoryLimit + 32<<20 // as docs/production.md sizes a process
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
	// The kernel takes such a frame at once, so the server may have much of its reading still to do.
	for range 100 {
		if cores, err := coresUsed(ctx, p.Rig, settle); err != nil || cores < 0.01 {
			break
		}
	}
	resident, err := p.Server.Resident()
	if err != nil || !p.alive() {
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
		return outcome{false, fmt.Sprintf("holds %s, and fails a prompt peer: %v", mebibytes(resident), err)}, nil
	}
	return outcome{resident < bound, "holds " + mebibytes(resident)}, nil
}
