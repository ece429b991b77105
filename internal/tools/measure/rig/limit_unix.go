//go:build unix

package rig

import (
	"math"
	"syscall"
)

// DescriptorLimit returns how many files a process may open. The Go runtime has
// raised the soft limit as far as it goes, and will do so in the children.
func DescriptorLimit() int {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return math.MaxInt32
	}
	return int(min(limit.Cur, math.MaxInt32))
}
