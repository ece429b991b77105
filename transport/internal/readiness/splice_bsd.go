//go:build darwin || dragonfly || freebsd || netbsd || openbsd

package readiness

// readToPipe is never called, since only Linux can splice.
func (e *endpoint) readToPipe() bool { return false }
