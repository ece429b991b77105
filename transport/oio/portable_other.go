//go:build !windows

package oio

import "syscall"

// inputWaiter returns a wait for input that needs no buffer. There is no
// portable one, so here the read does the waiting.
func inputWaiter(syscall.Conn) func() error { return func() error { return nil } }

// commonError returns err as the other transports spell it.
func commonError(err error) error { return err }
