//go:build !unix

package compare

import "math"

func descriptorLimit() int { return math.MaxInt32 }
