// Package oio is the transport on blocking I/O, which gives each channel and
// listener a loop of its own. It is the default where the system has neither
// epoll nor kqueue.
//
// With [New] a loop is a goroutine that sleeps on its socket in Go's own
// poller, as a reader of package net does. With NewThreaded, on Linux, macOS
// and the BSDs, it owns a thread that sleeps in the kernel: the textbook model,
// which is here to be compared with the others.
//
// In both, a blocked read or write delays neither the other direction nor the
// loop's tasks, timers and closes. A loop retires once its channel, tasks and
// timers are gone, and only a dial with [core.OnLoop] shares one. Both lack
// [core.CapRebuild], [core.CapSelectStrategy] and [core.CapIORatio].
package oio
