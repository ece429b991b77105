// Package testenv reads the environment variables that every package's tests obey.
package testenv

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"
)

const (
	// TimeScaleVariable multiplies the deadlines of tests, for a slow machine.
	TimeScaleVariable = "GYRE_TEST_TIME_SCALE"
	// LongVariable, when set, adds the tests that take too long for every run.
	LongVariable = "GYRE_TEST_LONG"
)

// TimeScale returns the factor that [TimeScaleVariable] gives, or 1.
func TimeScale() (float64, error) {
	text := strings.TrimSpace(os.Getenv(TimeScaleVariable))
	if text == "" {
		return 1, nil
	}
	factor, err := strconv.ParseFloat(text, 64)
	if err != nil || !(factor >= 0.001 && factor <= 1000) {
		return 0, fmt.Errorf("%s is %q, but must be a number from 0.001 to 1000, such as 10", TimeScaleVariable, text)
	}
	return factor, nil
}

// Scaled stretches a test's deadline by [TimeScale]. It panics if that fails.
func Scaled(deadline time.Duration) time.Duration {
	factor, err := TimeScale()
	if err != nil {
		panic(err)
	}
	return time.Duration(float64(deadline) * factor)
}

// Long reports whether the long tests are wanted.
func Long() bool { return os.Getenv(LongVariable) != "" }

// AllocsPerWake is what it costs to wake a loop of the default transport. On
// Windows a wake interrupts a read of package net, which allocates its error.
func AllocsPerWake() float64 {
	if runtime.GOOS == "windows" {
		return 2
	}
	return 0
}
