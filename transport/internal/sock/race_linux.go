//go:build race

package sock

import "syscall"

// The race detector takes a write and a later read of package syscall as
// synchronising, and tests rely on that: a reply proves that its handler has
// run. Raw calls bypass it, so these two make empty calls in their place.

// NoteSending comes before a send.
func NoteSending() { _, _ = syscall.Write(-1, nil) }

// NoteReceived follows a receive from a stream.
func (s *Socket) NoteReceived() { _, _ = syscall.Read(int(s.FD), nil) }
