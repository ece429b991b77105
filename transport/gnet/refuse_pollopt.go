//go:build poll_opt

package gnet

// With poll_opt, gnet keeps pointers to its connections where the collector
// cannot see them, and crashes once a handler has closed another channel. This
// does not compile, so that the compiler prints the message.
var _ int = "gyre: the gnet transport cannot be built with gnet's tag poll_opt"
