package main

import (
	"context"
	"fmt"
	"io"
	"runtime"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/tools/measure/report"
	"github.com/gyre/gyre/transport"
)

// An entry of the catalog is a transport that this OS has. The native poller comes first.
type entry struct {
	transport   core.Transport
	tag         string // the build tag that makes it the default, if there is one
	descriptors int    // for each connection
}

func (e entry) name() string { return e.transport.Info().Name }

func (e entry) threadPerChannel() bool {
	info := e.transport.Info()
	return info.LoopPerChannel && info.LockOSThread
}

func (e entry) model() string {
	if e.transport.Info().LoopPerChannel {
		return report.OIO
	}
	return report.NIO
}

// probe starts a group, since a kernel may lack or forbid what the OS has.
func (e entry) probe() error {
	group, err := core.NewGroup(e.transport, core.WithLoops(1))
	if err != nil {
		return err
	}
	return group.Shutdown(context.Background())
}

// listTransports prints a column for each transport.
func listTransports(w io.Writer) error {
	entries := catalog()
	var out strings.Builder
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	line := func(label string, cell func(entry) string) {
		for _, e := range entries {
			label += "\t" + cell(e)
		}
		_, _ = fmt.Fprintln(table, label) // a Builder does not fail
	}
	either := func(condition bool, yes, no string) string {
		if condition {
			return yes
		}
		return no
	}
	var notes string
	line("", func(e entry) string { return e.name() })
	line("model", func(e entry) string { return strings.ToUpper(e.model()) })
	line("build tag", func(e entry) string { return either(e.tag != "", e.tag, "-") })
	line("starts here", func(e entry) string {
		err := e.probe()
		if err != nil {
			notes += fmt.Sprintf("%s does not start: %v\n", e.name(), err)
		}
		return either(err == nil, "yes", "no")
	})
	line("descriptors a stream", func(e entry) string { return strconv.Itoa(e.descriptors) })
	for c := core.CapRebuild; c <= core.CapOSSockets; c <<= 1 {
		line(c.String(), func(e entry) string { return either(e.transport.Info().Lacks&c == 0, "yes", "no") })
	}
	_ = table.Flush()
	_, err := fmt.Fprintf(w, "Transports on %s/%s\n\n%s\n%sThis build's default is %s.\nA build tag chooses the default, as in: go build -tags gyre_oio\n",
		runtime.GOOS, runtime.GOARCH, out.String(), notes, transport.Default().Info().Name)
	return err
}
