package core

// This file names what a transport may be unable to do.

import (
	"errors"
	"fmt"
	"strings"
)

// Capability is a set of things that a transport may be unable to do. A call
// that needs one that is lacking fails with [errors.ErrUnsupported].
//
// A feature that is added later will be an optional interface of the seam, so
// that no existing transport comes to claim it by silence.
type Capability uint32

const (
	// CapRebuild is [Group.RebuildSelectors].
	CapRebuild Capability = 1 << iota
	// CapSelectStrategy is [WithSelectStrategy].
	CapSelectStrategy
	// CapIORatio is [WithIORatio] and [Group.SetIORatio].
	CapIORatio
	// CapDatagrams is datagram channels of any kind.
	CapDatagrams
	// CapUnixDatagrams is the network "unixgram".
	CapUnixDatagrams
	// CapExclusiveUDP is the refusal to bind a UDP address that is in use.
	CapExclusiveUDP
	// CapUDPBackpressure is leaving a paused channel's datagrams in the kernel.
	CapUDPBackpressure
	// CapOSSockets is using the operating system's sockets: socket options,
	// adopting what package net made, and talking to other programs.
	CapOSSockets
)

var capabilityNames = [...]string{
	"rebuild", "select strategy", "ioRatio", "datagrams", "Unix datagrams",
	"exclusive UDP bind", "UDP backpressure", "OS sockets",
}

// String lists the capabilities in the set, or says "none".
func (c Capability) String() string {
	var names []string
	for bit, name := range capabilityNames {
		if c&(1<<bit) != 0 {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return "none"
	}
	return strings.Join(names, ", ")
}

// require fails if the transport lacks any of need.
func (t TransportInfo) require(need Capability) error {
	if missing := t.Lacks & need; missing != 0 {
		return fmt.Errorf("gyre: transport %s lacks %v: %w", t.Name, missing, errors.ErrUnsupported)
	}
	return nil
}
