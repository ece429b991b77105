//go:build !linux && !darwin && !dragonfly && !freebsd && !netbsd && !openbsd

package netsock

import "errors"

func setReusePort(uintptr) error { return errors.ErrUnsupported }
