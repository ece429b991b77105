//go:build linux

// Package broken_test shows that the suite can fail: each transport here is
// epoll with one fault, which the case meant for it must catch.
package broken_test

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/conformance"
)

const (
	subjectVariable = "GYRE_BROKEN_TRANSPORT"
	// sound is the subject that has the wrappers but no fault.
	sound = "sound"
	// hurried makes a case that waits in vain give up in a fraction of a second.
	hurried = "GYRE_TEST_TIME_SCALE=0.03"
)

// TestSubject is the child process of the other tests, since a test that fails
// would fail its parent too.
func TestSubject(t *testing.T) {
	name := os.Getenv(subjectVariable)
	if name == "" {
		t.Skip("only the other tests here run this")
	}
	var subject fault
	if name != sound {
		subject = faults[slices.IndexFunc(faults, func(f fault) bool { return f.name == name })]
	}
	conformance.Run(t, subject.transport())
}

// runCases returns the output of some of the suite's cases.
func runCases(t *testing.T, subject string, cases []string, env ...string) string {
	var patterns []string
	for _, name := range cases {
		patterns = append(patterns, "^TestSubject$/^"+strings.Replace(name, "/", "$/^", 1)+"$")
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run="+strings.Join(patterns, "|"))
	child.Env = append(append(os.Environ(), subjectVariable+"="+subject, "GORACE=atexit_sleep_ms=0"), env...)
	output, err := child.CombinedOutput()
	if err != nil {
		require.ErrorAs(t, err, new(*exec.ExitError))
	}
	return string(output)
}

func TestEachFaultIsCaughtByItsCase(t *testing.T) {
	// The children mostly sleep, so more run at once than t.Parallel would allow.
	var running sync.WaitGroup
	defer running.Wait()
	slots := make(chan struct{}, 6)
	for _, f := range faults {
		slots <- struct{}{}
		running.Go(func() {
			defer func() { <-slots }()
			t.Run(f.name, func(t *testing.T) {
				verdict := "--- FAIL: TestSubject/" + f.caughtBy + " "
				// On a busy machine the hurry may fail a case too soon, and a loop that
				// spins may get so little CPU that it seems to sleep.
				var output string
				for _, env := range [][]string{{hurried}, {hurried}, {hurried}, {hurried}, nil} {
					output = runCases(t, f.name, []string{f.caughtBy}, env...)
					if strings.Contains(output, verdict) && strings.Contains(output, f.symptom) {
						break
					}
				}
				require.True(t, strings.Contains(output, verdict), "%s did not fail:\n%s", f.caughtBy, output)
				require.True(t, strings.Contains(output, f.symptom), "%s did not say %q:\n%s", f.caughtBy, f.symptom, output)
			})
		})
	}
}

func TestTheSameCasesPassWithoutTheFaults(t *testing.T) {
	var cases []string
	for _, f := range faults {
		cases = append(cases, f.caughtBy)
	}
	output := runCases(t, sound, cases)
	for _, name := range cases {
		require.True(t, strings.Contains(output, "--- PASS: TestSubject/"+name+" "), "%s did not pass:\n%s", name, output)
	}
}
