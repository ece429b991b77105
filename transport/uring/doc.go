// Package uring is the transport on Linux's io_uring. The kernel receives by
// itself, into buffers that a loop's channels share, and a turn's sends go out in
// one system call. That pays most on loops with many busy connections. The
// transport has every capability.
//
// Listeners, datagram channels and file regions use the ring only to wait, and
// then call accept4, recvmmsg, sendmmsg and sendfile. Flush and large writes also
// send with a system call of their own.
//
// It needs Linux 6.1 or later. Where the kernel is older, or seccomp or the
// sysctl kernel.io_uring_disabled forbids io_uring, as Docker does by default,
// [github.com/gyre/gyre/core.NewGroup] fails with an error that says
// why and matches [errors.ErrUnsupported]. It never falls back to epoll.
//
// Each loop is locked to a thread, so handing work between a loop and other
// goroutines costs more than on epoll.
//
// The kernel tears a ring down in the background, so a process that dies keeps
// its ports for some milliseconds more. A successor should retry its Listen.
//
// # Memory
//
// A loop has two descriptors and 44 KiB of rings, which the kernel may count
// against RLIMIT_MEMLOCK. Its first stream adds 2.4 MiB of receive buffers and
// its first datagram channel 1 MiB, however many follow. Input that was on its
// way when a stream paused is kept, and counts towards the input budget. That is
// at most 32 KiB, or 256 KiB if the stream had brought only small messages.
package uring
