package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/gyre/gyre/internal/tools/measure/choice"
	"github.com/gyre/gyre/internal/tools/measure/compare"
	"github.com/gyre/gyre/internal/tools/measure/load"
	"github.com/gyre/gyre/internal/tools/measure/report"
)

const shortestDuration = 5 * time.Millisecond

// An output is a file that the user asked for.
type output struct {
	path  string
	write func(*report.Report, io.Writer) error
}

// parseCompare writes the help to w if that is asked for.
func parseCompare(args []string, w io.Writer) (plan compare.Plan, outputs []output, err error) {
	plan = compare.Plan{Workloads: compare.Workloads(), Size: 512, Duration: 250 * time.Millisecond}
	var names []string
	for _, e := range catalog() {
		names = append(names, e.name())
	}
	chosen := names

	flags := flag.NewFlagSet("gyre compare", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.Func("transports", "`list` of transports (default all: "+strings.Join(names, ", ")+")", choice.Into(&chosen, names))
	flags.Func("workload", "`list` of workloads (default all: "+strings.Join(plan.Workloads, ", ")+")", choice.Into(&plan.Workloads, plan.Workloads))
	flags.Func("conns", "`list` of connection counts, such as 1,100,10k (default 1 to 10k, by workload)", choice.CountsInto(&plan.Conns))
	flags.Func("size", "`bytes` in a request, such as 64 or 4KiB (default 512)", sizeInto(&plan.Size))
	flags.Func("duration", "`time` for which each row is measured, such as 2s (default 250ms)", durationInto(&plan.Duration))
	flags.Func("rate", "send this `number` of requests a second, such as 20k, and time each from\nwhen it was due (default: send each when the last is answered)", func(text string) error {
		return choice.CountInto(&plan.Rate)(strings.TrimSuffix(text, "/s"))
	})
	file := func(name, what string, write func(*report.Report, io.Writer) error) {
		flags.Func(name, "write "+what+" to this `file`, or to standard output for -", func(path string) error {
			if path == "" || path != "-" && path[0] == '-' {
				return errors.New("name a file, such as report." + name + ", or - for standard output")
			}
			if slices.ContainsFunc(outputs, func(o output) bool { return samePath(o.path, path) }) {
				return errors.New("another report already goes there")
			}
			outputs = append(outputs, output{path, write})
			return nil
		})
	}
	file("json", "the figures", (*report.Report).WriteJSON)
	file("html", "a self-contained page with charts", (*report.Report).WriteHTML)
	file("svg", "one image with the main charts", (*report.Report).WriteSVG)

	switch err := flags.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		_, _ = fmt.Fprint(w, "Usage: gyre compare [flags]\n\nRuns one server on each transport, on loopback, and says which model to use.\n\n")
		flags.SetOutput(w)
		flags.PrintDefaults()
		return plan, nil, err
	case err != nil:
		return plan, nil, usageError{fmt.Errorf("%w\n\"gyre compare -h\" lists the flags", err)}
	case flags.NArg() > 0:
		return plan, nil, usageError{fmt.Errorf("unexpected argument %q: a value with spaces needs quotes", flags.Arg(0))}
	}
	for _, e := range catalog() {
		if slices.Contains(chosen, e.name()) {
			plan.Transports = append(plan.Transports, compare.Transport{Name: e.name(), Model: e.model(), Descriptors: e.descriptors, Threaded: e.threadPerChannel()})
		}
	}
	return plan, outputs, nil
}

func samePath(a, b string) bool {
	fullA, errA := filepath.Abs(a)
	fullB, errB := filepath.Abs(b)
	if a == "-" || b == "-" || errA != nil || errB != nil {
		return a == b
	}
	return fullA == fullB
}

func sizeInto(size *int) func(string) error {
	return func(text string) error {
		n, err := humanize.ParseBytes(strings.TrimSpace(text))
		if err != nil || n < 1 || n > load.MaxSize {
			return fmt.Errorf("give from 1 B to %s, such as 512, 4KiB or 1MB", humanize.IBytes(load.MaxSize))
		}
		*size = int(n)
		return nil
	}
}

func durationInto(duration *time.Duration) func(string) error {
	return func(text string) error {
		text = strings.ToLower(strings.ReplaceAll(text, " ", ""))
		if _, err := strconv.ParseFloat(text, 64); err == nil {
			text += "s"
		}
		d, err := time.ParseDuration(text)
		if err != nil || d < shortestDuration {
			return fmt.Errorf("give at least %v, such as 500ms, 2s or 1m", shortestDuration)
		}
		*duration = d
		return nil
	}
}
