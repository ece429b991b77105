package servertest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/goleak"
)

// Main is the body of a TestMain. It fails the run if goroutines are left over,
// or on Linux, sockets.
func Main(m *testing.M) { goleak.VerifyTestMain(socketCheck{m}, goleak.IgnoreCurrent()) }

type socketCheck struct{ tests *testing.M }

func (s socketCheck) Run() int {
	before := openSockets()
	status := s.tests.Run()
	if leaked := openSockets() - before; status == 0 && leaked > 0 {
		fmt.Fprintf(os.Stderr, "the tests left %d sockets open\n", leaked)
		return 1
	}
	return status
}

func openSockets() (count int) {
	descriptors, _ := filepath.Glob("/proc/self/fd/*")
	for _, descriptor := range descriptors {
		if target, _ := os.Readlink(descriptor); strings.HasPrefix(target, "socket:") {
			count++
		}
	}
	return count
}
