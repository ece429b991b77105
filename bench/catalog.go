//go:build linux

package main

// This file is where rows and servers join the bench. A file with rows of its
// own calls these functions from its init function.

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/gyre/gyre/internal/tools/measure/choice"
	"github.com/gyre/gyre/internal/tools/measure/rig"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

// A row is one experiment. Its first server is the one on trial, and ratios are to its second.
type row struct {
	name, title string
	servers     []string
	measure     func(context.Context, *trial) error
}

// A launcher starts a server in a way of its own. A server without one is the Go
// program of its name in internal/servers, which calls served.Main.
type launcher struct {
	// needs lists commands, and files by absolute path. Without them the server is named as absent.
	needs []string
	// start returns the server once it listens. [startPlain] does most of that.
	start func(context.Context, *session, served.Spec, rig.Placement) (*rig.Rig, error)
}

var (
	addedRows []row
	launchers = map[string]launcher{}
	// gyrePrograms names the directory in internal/servers that has a program on
	// Gyre, if it is not "gyre". It is built with the tag of the server's transport.
	gyrePrograms = map[served.Program]string{served.TLS: "gyretls"}
)

func addRows(rows ...row) { addedRows = append(addedRows, rows...) }

func rows() []row { return slices.Concat(basicRows(), addedRows) }

func rowNamed(name string) (r row, known bool) {
	for _, r := range rows() {
		if r.name == name {
			return r, true
		}
	}
	return row{}, false
}

// knownServers returns Gyre's servers and those that any row names.
func knownServers() []string {
	known := slices.Clone(gyres)
	for _, r := range rows() {
		for _, server := range r.servers {
			if !slices.Contains(known, server) {
				known = append(known, server)
			}
		}
	}
	return known
}

// serversInto parses a list of servers, each of which may name a build, as in gyre@old.
func serversInto(servers *[]string) func(string) error {
	return func(text string) error {
		*servers = nil
		for _, field := range strings.Fields(strings.ReplaceAll(text, ",", " ")) {
			name, build, _ := strings.Cut(field, "@")
			var names []string
			if err := choice.Into(&names, knownServers())(name); err != nil {
				return err
			}
			for _, name := range names {
				if build != "" && launchers[name].start != nil {
					return fmt.Errorf("%s cannot be taken from another build", name)
				}
				*servers = append(*servers, strings.TrimSuffix(name+"@"+build, "@"))
			}
		}
		if *servers == nil {
			return fmt.Errorf("choose from %s", strings.Join(knownServers(), ", "))
		}
		return nil
	}
}

// lacking returns the first thing that a server needs and this machine does not have, or "".
func lacking(server string) string {
	for _, need := range launchers[server].needs {
		_, err := exec.LookPath(need)
		if strings.HasPrefix(need, "/") {
			_, err = os.Stat(need)
		}
		if err != nil {
			return need
		}
	}
	return ""
}

// dropAbsent names the servers that cannot run here, and takes them out of the
// trial. It reports whether the first two, which the target is about, remain.
func (t *trial) dropAbsent() (comparable bool) {
	var present []string
	comparable = true
	for i, server := range t.servers {
		if need := lacking(server); need == "" {
			present = append(present, server)
		} else {
			t.printf("%s is absent: it needs %s.\n\n", server, need)
			comparable = comparable && i > 1
		}
	}
	t.servers = present
	return comparable
}
