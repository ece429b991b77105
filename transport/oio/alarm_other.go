//go:build !linux

package oio

import "time"

// An alarm has nothing to add where the runtime's own waits are finer than a
// millisecond.
type alarm struct{}

func (*alarm) set(*sleeper, time.Duration) {}
