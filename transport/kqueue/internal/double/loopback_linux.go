package double

// This file plays the two ways in which a BSD's loopback differs from Linux's: the sizes of
// its buffers, and that it delivers a segment later and not during the write.

import (
	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/core"
)

// macOS gives a loopback connection buffers of at least leastBuffer, in whole segments.
const (
	leastBuffer = 49_152
	segment     = 16_344
)

// Resized returns the options with which Linux gives a socket the buffers that macOS would.
func Resized(options core.SocketOptions) core.SocketOptions {
	for _, size := range []*int{&options.SendBuffer, &options.ReceiveBuffer} {
		if *size > 0 {
			segments := (max(*size, leastBuffer) + segment - 1) / segment
			*size = segments * segment / 2 // Linux doubles it.
		}
	}
	return options
}

// admit returns as much of a write as fits in the send buffer, if nothing that was written
// since the kernel last had time to deliver has left it.
func (k *Kernel) admit(fd int, chunks [][]byte) (admitted [][]byte) {
	k.mu.Lock()
	defer k.mu.Unlock()
	size, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF)
	if err != nil || !k.profile.DefersDelivery {
		return chunks
	}
	room := size - k.undelivered[fd]
	for _, chunk := range chunks {
		if n := min(len(chunk), room); n > 0 {
			admitted, room = append(admitted, chunk[:n]), room-n
		}
	}
	return admitted
}

func (k *Kernel) noteUndelivered(fd, n int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.undelivered[fd] += n
}
