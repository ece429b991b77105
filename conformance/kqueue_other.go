//go:build unix && !(darwin || dragonfly || freebsd || netbsd || openbsd)

package conformance

func isKqueue(int) bool { return false }
