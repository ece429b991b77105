//go:build darwin || dragonfly || freebsd

package kevent

import "golang.org/x/sys/unix"

// FilterUser is the filter that a program fires itself.
const FilterUser = unix.EVFILT_USER

const hasUserFilter = true
