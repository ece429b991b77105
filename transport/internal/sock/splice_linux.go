// This file moves bytes between sockets through a pipe, without copying them.

package sock

import (
	"errors"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// pipeSize gives a pipe 64 slots. Each takes one packet's fragment, so with the
// default of 16 a pipe would be full after 23 KiB of Ethernet frames.
const pipeSize = 256 << 10

// A SplicePipe is kernel memory between two sockets. No call on it blocks.
type SplicePipe struct{ reader, writer int }

// NewSplicePipe returns an empty pipe.
func NewSplicePipe() (*SplicePipe, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_NONBLOCK|unix.O_CLOEXEC); err != nil {
		return nil, os.NewSyscallError("pipe2", err)
	}
	// This fails for a user who has many pipes, and the smaller pipe works too.
	_, _ = unix.FcntlInt(uintptr(ends[0]), unix.F_SETPIPE_SZ, pipeSize)
	return &SplicePipe{ends[0], ends[1]}, nil
}

// Read copies bytes out of the pipe.
func (p *SplicePipe) Read(into []byte) (int, error) {
	n, err := unix.Read(p.reader, into)
	if n == 0 && len(into) > 0 {
		return 0, io.EOF
	}
	return max(n, 0), os.NewSyscallError("read", err)
}

// Close frees the pipe, with whatever it holds.
func (p *SplicePipe) Close() error {
	return os.NewSyscallError("close", errors.Join(unix.Close(p.reader), unix.Close(p.writer)))
}

// ReadToPipe is Read into a pipe. Unlike Read it stops at TCP's urgent mark, so
// zero bytes do not prove that the stream has ended.
func (s *Socket) ReadToPipe(p *SplicePipe, most int) (int, error) {
	s.stopBlocking()
	n, err := splice(int(s.FD), p.writer, most)
	s.NoteReceived()
	return n, err
}

// WriteFromPipe is Write out of a pipe.
func (s *Socket) WriteFromPipe(p *SplicePipe, length int) (int, error) {
	s.stopBlocking()
	NoteSending()
	return splice(p.reader, int(s.FD), length)
}

// splice returns a bare errno, or [errors.ErrUnsupported] if the kernel or a
// sandbox refuses the call itself, which says nothing about the connection.
func splice(from, to, length int) (int, error) {
	n, err := result(syscall.RawSyscall6(unix.SYS_SPLICE, uintptr(from), 0, uintptr(to), 0, uintptr(length), unix.SPLICE_F_NONBLOCK))
	switch err {
	case unix.EINVAL, unix.ENOSYS, unix.EOPNOTSUPP, unix.EPERM:
		return 0, errors.ErrUnsupported
	}
	return n, err
}
