// Matrix runs the conformance suite on every transport that this system has,
// and writes the results into docs/transports.md. From the repository's root:
//
//	go run ./transport/internal/matrix
package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"github.com/shirou/gopsutil/v4/host"
)

const (
	page        = "docs/transports.md"
	beginMarker = "<!-- matrix: generated, do not edit -->\n"
	endMarker   = "<!-- end of matrix -->\n"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "matrix:", err)
		os.Exit(1)
	}
}

func run() error {
	text, err := os.ReadFile(page)
	if err != nil {
		return fmt.Errorf("run this from the repository's root: %w", err)
	}
	before, rest, begins := strings.Cut(string(text), beginMarker)
	_, after, ends := strings.Cut(rest, endMarker)
	if !begins || !ends {
		return fmt.Errorf("%s needs the lines %q and %q", page, beginMarker, endMarker)
	}
	kernel, err := host.KernelVersion()
	if err != nil {
		return err
	}

	// One package at a time, since the suite watches how much CPU it uses.
	suite := exec.Command("go", "test", "-json", "-count=1", "-p=1", "-run=^TestConformance$", "./conformance", "./examples/customtransport")
	suite.Stderr = os.Stderr
	events, suiteErr := suite.Output()
	results, err := parse(bytes.NewReader(events))
	if err != nil {
		return errors.Join(err, suiteErr)
	}
	release, _, _ := strings.Cut(kernel, "-")
	heading := fmt.Sprintf("Run on %s with %s on %s/%s, kernel %s.\n\n",
		time.Now().UTC().Format(time.DateOnly), runtime.Version(), runtime.GOOS, runtime.GOARCH, release)
	if err := os.WriteFile(page, []byte(before+beginMarker+heading+results.markdown()+endMarker+after), 0o644); err != nil {
		return err
	}
	if suiteErr != nil {
		return fmt.Errorf("the suite failed, as %s now shows: %w", page, suiteErr)
	}
	return nil
}
