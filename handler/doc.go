// Package handler holds the handlers that most protocols need: [TLS], [Idle]
// events, [ReadTimeout] and [WriteTimeout], [Offload] for work that blocks,
// [Log], and a [ConnectionLimit].
//
// What channels share ([TLS], [Offloader], [ConnectionLimit]) is made once. A
// handler belongs to one channel, so make it in the initializer; only that of
// [Log] can be shared. Any goroutine may call this package's functions and
// methods.
//
// A usual order, from the socket on:
//
//	TLS → decoder → encoder → Idle, ReadTimeout → Offload or your own handler
package handler
