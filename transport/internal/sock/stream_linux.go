package sock

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// These calls cannot block, so they skip the scheduler's bookkeeping. The
// socket forms of read and write also skip the file layer's checks.

// maxVector is the most chunks that one write takes.
const maxVector = 64

func result(n, _ uintptr, errno syscall.Errno) (int, error) {
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

// Read reads from a stream, and returns a bare errno.
func (s *Socket) Read(p []byte) (int, error) {
	n, err := result(syscall.RawSyscall6(unix.SYS_RECVFROM, uintptr(s.FD),
		uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), unix.MSG_DONTWAIT, 0, 0))
	s.NoteReceived()
	return n, err
}

// Write writes to a stream, and returns a bare errno.
func (s *Socket) Write(p []byte) (int, error) {
	NoteSending()
	return result(syscall.RawSyscall6(unix.SYS_SENDTO, uintptr(s.FD),
		uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL, 0, 0))
}

// WriteVector is Write for several chunks.
func (s *Socket) WriteVector(chunks [][]byte) (int, error) {
	NoteSending()
	var vector [maxVector]unix.Iovec
	count := min(len(chunks), maxVector)
	for i, chunk := range chunks[:count] {
		vector[i].Base = unsafe.SliceData(chunk)
		vector[i].SetLen(len(chunk))
	}
	message := unix.Msghdr{Iov: &vector[0]}
	message.SetIovlen(count)
	return result(syscall.RawSyscall(unix.SYS_SENDMSG, uintptr(s.FD),
		uintptr(unsafe.Pointer(&message)), unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL))
}

// closeSocket cannot block either, since no socket of a channel lingers.
func closeSocket(fd int) error {
	_, err := result(syscall.RawSyscall(unix.SYS_CLOSE, uintptr(fd), 0, 0))
	return err
}
