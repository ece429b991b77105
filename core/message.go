package core

// This file declares the messages that core itself understands, apart from Buffer
// and Shared.

import (
	"fmt"
	"net"
	"os"
)

// A Datagram is the message of a datagram channel. Inbound, Addr is the sender
// and can be kept, while the Datagram itself and Data are lent. Outbound, Addr
// is the receiver, or nil on a connected channel, and nothing is kept.
type Datagram struct {
	Data []byte
	Addr net.Addr
}

// A FileRegion is a message that sends part of a file, in order with other
// writes, by sendfile where that can serve. The file's offset is left alone.
// Send it, and close the file when the future has completed. The kernel may go on
// reading those pages until the peer has the bytes, so to change such a file,
// rename a new one over it.
type FileRegion struct {
	File           *os.File
	Offset, Length int64
}

// Validate reports why the region cannot be sent: it has no file, or does not
// lie within it. Any goroutine may call it.
func (r FileRegion) Validate() error {
	info, err := r.File.Stat()
	if err != nil {
		return fmt.Errorf("gyre: file region: %w", err)
	}
	if r.Offset < 0 || r.Length < 0 || r.Length > info.Size()-r.Offset {
		return fmt.Errorf("gyre: %d bytes from offset %d do not lie within the %d of %q", r.Length, r.Offset, info.Size(), r.File.Name())
	}
	return nil
}

// Sizer is a message that knows about how many bytes it holds, for the
// watermarks to count while it is queued. Others count as 64.
type Sizer interface {
	Size() int
}

// A Keeper is a message that holds lent bytes and can copy itself. Whenever such a
// message has to be queued, as when it is written to a channel of another loop or is
// broadcast, the result of Keep is queued in its place.
type Keeper interface {
	// Keep returns a message like this one that owns its bytes.
	Keep() any
}
