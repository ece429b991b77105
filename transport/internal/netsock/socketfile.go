// This file keeps a Unix listener from removing a file that is no longer its own.

package netsock

import (
	"net"
	"os"
)

// Closer returns the function that closes a listener. Package net would remove
// whatever is at a Unix listener's path by then, even a successor's socket.
func Closer(listener net.Listener) func() error {
	unix, ok := listener.(*net.UnixListener)
	if !ok {
		return listener.Close
	}
	path := unix.Addr().String()
	own, _ := os.Lstat(path) // If this fails own is nil, and no file is removed.
	return func() error {
		// The open socket keeps its inode from being reused, so the check comes first.
		if current, _ := os.Lstat(path); !os.SameFile(own, current) {
			unix.SetUnlinkOnClose(false)
		}
		return unix.Close()
	}
}
