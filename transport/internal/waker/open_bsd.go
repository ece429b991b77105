//go:build darwin || dragonfly || freebsd || netbsd || openbsd

package waker

// Open returns the system's cheapest Waker: a pipe.
func Open() (Waker, error) { return OpenPipe() }
