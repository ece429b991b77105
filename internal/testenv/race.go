//go:build race

package testenv

// Race reports whether the race detector is on. It shuffles the scheduler's queues, and makes pools drop things.
const Race = true
