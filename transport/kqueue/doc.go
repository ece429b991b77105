// Package kqueue is the transport on the kqueue of macOS, DragonFly, FreeBSD,
// NetBSD and OpenBSD, and the default there. It lacks no capability.
package kqueue
