//go:build servers && linux

package main

// This file has the programs of a server that many peers stay connected to.

import (
	"io"
	"net"
	"sync"

	"github.com/gyre/gyre/internal/tools/measure/served"
)

// A room writes to its members from the sender's goroutine. That is the quickest way
// on package net, though one slow member would hold up the rest.
type room struct {
	mu      sync.Mutex
	members map[net.Conn]struct{}
}

func (r *room) serve(conn net.Conn) {
	defer r.leave(conn)
	for buffer := make([]byte, 1<<10); ; {
		n, err := conn.Read(buffer)
		if err != nil {
			return
		}
		r.say(conn, buffer[:n])
	}
}

func (r *room) say(from net.Conn, message []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, joined := r.members[from]; !joined {
		r.members[from] = struct{}{}
		_, _ = from.Write(message) // the member's own read fails too
		return
	}
	for member := range r.members {
		_, _ = member.Write(message)
	}
}

func (r *room) leave(conn net.Conn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.members, conn)
}

func answerFrames(conn net.Conn) {
	for header := make([]byte, served.FrameHeader); ; {
		if _, err := io.ReadFull(conn, header); err != nil {
			return
		}
		if _, err := io.ReadFull(conn, make([]byte, served.FrameSize(header)-len(header))); err != nil {
			return
		}
		if _, err := conn.Write(header); err != nil {
			return
		}
	}
}
