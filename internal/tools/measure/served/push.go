package served

// This file has the programs of a server that many peers stay connected to.

import "encoding/binary"

const (
	// Broadcast echoes a connection's first message, which makes it a member. It sends later ones to all members.
	Broadcast Program = "broadcast"
	// Frames reads frames that start with their body's length, and answers each with that header.
	Frames Program = "frames"

	// FrameHeader is the size of a frame's length, which is big-endian.
	FrameHeader = 4
	// MaxFrame is the size of the largest frame, header included.
	MaxFrame = 1 << 20
	// InputBudget is how much input a Frames server may hold, if it can be told.
	InputBudget = 64 << 20
	// MemoryLimit is the GOMEMLIMIT that goes with that budget.
	MemoryLimit = InputBudget * 3 / 2
)

// FrameSize returns how many bytes the frame at the start of p has, at most [MaxFrame].
// If p is too short to tell, it returns the size of the header.
func FrameSize(p []byte) int {
	if len(p) < FrameHeader {
		return FrameHeader
	}
	return FrameHeader + int(min(binary.BigEndian.Uint32(p), MaxFrame-FrameHeader))
}
