//go:build !race

package sock

// NoteSending comes before a send, for the race detector.
func NoteSending() {}

// NoteReceived follows a receive from a stream, for the race detector.
func (*Socket) NoteReceived() {}
