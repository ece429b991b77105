// Package testenv reads the environment variables that every package's tests obey.
package testenv

import (
	"fmt"
	"math"
	"os"
	"strconv"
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
	text := os.Getenv(TimeScaleVariable)
	if text == "" {
		return 1, nil
	}
	factor, err := strconv.ParseFloat(text, 64)
	if err != nil || !(factor > 0) || math.IsInf(factor, 0) {
		return 0, fmt.Errorf("%s is %q, but must be a positive number", TimeScaleVariable, text)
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
