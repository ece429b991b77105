//go:build !unix

package rig

import "math"

// DescriptorLimit returns how many files a process may open: on this OS, no fixed number.
func DescriptorLimit() int { return math.MaxInt32 }
