// This file has the calls for a reader that is told only of changes to its socket.

package sock

import (
	"net"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// AskForUnread prepares for ReadToEnd, and reports whether the socket can serve that call.
func (s *Socket) AskForUnread() bool {
	_, isTCP := s.Local.(*net.TCPAddr)
	return isTCP && unix.SetsockoptInt(int(s.FD), unix.IPPROTO_TCP, unix.TCP_INQ, 1) == nil
}

// ReadToEnd is Read, and also reports whether it has left neither bytes nor a FIN in the
// kernel. A short read does not prove that. It says nothing of a reset behind the bytes.
func (s *Socket) ReadToEnd(p []byte) (n int, emptied bool, err error) {
	var control struct {
		header unix.Cmsghdr
		unread int32
	}
	vector := unix.Iovec{Base: unsafe.SliceData(p)}
	vector.SetLen(len(p))
	message := unix.Msghdr{Iov: &vector, Iovlen: 1, Control: (*byte)(unsafe.Pointer(&control))}
	message.SetControllen(int(unsafe.Sizeof(control)))
	n, err = result(syscall.RawSyscall(unix.SYS_RECVMSG, uintptr(s.FD), uintptr(unsafe.Pointer(&message)), unix.MSG_DONTWAIT))
	s.NoteReceived()
	// The program may have asked for control messages of its own, which then come first.
	counted := control.header.Level == unix.IPPROTO_TCP && control.header.Type == unix.TCP_CM_INQ
	return n, n > 0 && counted && control.unread == 0, err
}

// Sever is PrepareClose for a TCP socket whose descriptor cannot be closed yet. The peer
// gets its reset or its FIN now.
func (s *Socket) Sever(reset bool) {
	switch {
	case s.wasReset:
	case !reset:
		_ = s.CloseWrite() // The close will send FIN if this has not.
	default:
		nowhere := unix.RawSockaddr{Family: unix.AF_UNSPEC}
		_, _, errno := syscall.RawSyscall(unix.SYS_CONNECT, uintptr(s.FD), uintptr(unsafe.Pointer(&nowhere)), unsafe.Sizeof(nowhere))
		if errno != 0 {
			s.PrepareClose(true)
		}
	}
}
