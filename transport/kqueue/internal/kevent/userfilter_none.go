//go:build netbsd || openbsd

package kevent

// FilterUser is never submitted here: only the newest releases have one.
const FilterUser = 0x7fff

const hasUserFilter = false
