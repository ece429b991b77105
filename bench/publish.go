//go:build linux

package main

// This file owns the command that measures the published figures, and puts them in the manual.

import (
	"context"
	_ "embed"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"text/template"
	"time"

	"github.com/gyre/gyre/internal/tools/measure/choice"
	"github.com/gyre/gyre/internal/tools/measure/rig"
)

// tablesSource defines each published table. What it asks for is what is measured.
//
//go:embed tables.tmpl
var tablesSource string

// publishedPages are the files that hold the tables.
var publishedPages = []string{"README.md", "docs/performance.md"}

// tableNames returns the tables in the order of their definitions.
func tableNames() (names []string) {
	for _, match := range regexp.MustCompile(`\{\{define "([^"]+)"`).FindAllStringSubmatch(tablesSource, -1) {
		names = append(names, match[1])
	}
	return names
}

func publishCommand(flags *flag.FlagSet) func(context.Context, *session) error {
	chosen := tableNames()
	flags.Func("tables", "`names` of the tables (default all): "+strings.Join(chosen, ", "), choice.Into(&chosen, chosen))
	rounds := flags.Int("rounds", 21, "turns for each server")
	turn := flags.Duration("turn", 80*time.Millisecond, "length of a turn")
	update := flags.Bool("update", false, "also replace the tables in "+strings.Join(publishedPages, " and "))
	details := flags.String("details", "", "write each row's full table, with quartiles, to this `file` (default standard error)")

	return func(ctx context.Context, s *session) (err error) {
		if *rounds < 1 || *turn <= 0 {
			return errors.New("-rounds and -turn must be positive")
		}
		out := s.out
		s.out = os.Stderr
		if *details != "" {
			file, createErr := os.Create(*details)
			if createErr != nil {
				return createErr
			}
			defer func() { err = errors.Join(err, file.Close()) }()
			s.out = file
		}
		e := &edition{ctx: ctx, session: s, rounds: *rounds, turn: *turn}
		if err := e.plan(chosen); err != nil {
			return err
		}
		for _, name := range chosen {
			var table strings.Builder
			if err := errors.Join(e.render(&table, name), ctx.Err()); err != nil {
				return err
			}
			_, _ = fmt.Fprintf(out, "%s\n\n", marked(name, table.String()))
			if *update {
				e.failures = append(e.failures, updatePages(ctx, name, table.String()))
			}
		}
		return errors.Join(e.failures...)
	}
}

// An edition is one run of the published rows. Its exported methods are what the tables call.
// Each takes a row's name, and figures by the names that [trial.record] gave them.
type edition struct {
	ctx      context.Context
	session  *session
	rounds   int
	turn     time.Duration
	planning bool
	servers  map[string][]string // that the tables ask for, by row
	trials   map[string]*trial   // that have run, by row
	failures []error
}

func (e *edition) render(w io.Writer, table string) error {
	return template.Must(template.New("").Parse(tablesSource)).ExecuteTemplate(w, table, e)
}

// plan finds the servers that the tables need in each row, so that all of them run side by side.
func (e *edition) plan(tables []string) error {
	e.planning, e.servers, e.trials = true, map[string][]string{}, map[string]*trial{}
	defer func() { e.planning = false }()
	for _, table := range tables {
		if err := e.render(io.Discard, table); err != nil {
			return err
		}
	}
	for name, servers := range e.servers {
		if _, known := rowNamed(name); !known {
			return fmt.Errorf("a table asks for the row %q, which there is not", name)
		}
		for _, server := range servers {
			if !slices.Contains(knownServers(), server) {
				return fmt.Errorf("a table asks for the server %q, which there is not", server)
			}
		}
	}
	return nil
}

// figure returns a figure of each round, or nil if there is none. It runs the row if that has not run.
func (e *edition) figure(rowName, figure string) []float64 {
	if e.planning {
		server, _, _ := strings.Cut(figure, " ")
		if !slices.Contains(e.servers[rowName], server) {
			e.servers[rowName] = append(e.servers[rowName], server)
		}
		return nil
	}
	if e.trials[rowName] == nil {
		t := &trial{session: e.session, rounds: e.rounds, turn: e.turn}
		t.row, _ = rowNamed(rowName)
		t.servers, e.trials[rowName] = e.servers[rowName], t
		e.failures = append(e.failures, t.run(e.ctx))
	}
	return e.trials[rowName].figures[figure]
}

// cells joins one cell for each figure, with the separator of a table's columns.
func (e *edition) cells(row string, figures []string, cell func(rounds []float64) string) string {
	var cells []string
	for _, figure := range figures {
		text := "n/a"
		if rounds := e.figure(row, figure); rounds != nil {
			text = cell(rounds)
		}
		cells = append(cells, text)
	}
	return strings.Join(cells, " | ")
}

// Ratios returns each figure as a ratio to the base, round by round.
func (e *edition) Ratios(row, base string, figures ...string) string {
	e.figure(row, figures[0]) // The first to be named is the one on trial.
	bases := e.figure(row, base)
	return e.cells(row, figures, func(rounds []float64) string {
		if bases == nil {
			return "n/a"
		}
		r := rig.Ratio(rounds, bases).Median
		if r >= 10 {
			return fmt.Sprintf("%.1f", r)
		}
		return fmt.Sprintf("%.2f", r)
	})
}

// Counts returns each figure as a whole number.
func (e *edition) Counts(row string, figures ...string) string {
	return e.cells(row, figures, func(rounds []float64) string { return count(median(rounds)) })
}

// Micros returns each figure, which is in nanoseconds, in microseconds.
func (e *edition) Micros(row string, figures ...string) string {
	return e.cells(row, figures, func(rounds []float64) string { return fmt.Sprintf("%.1f", median(rounds)/1000) })
}

// Method describes the machine and the rounds.
func (e *edition) Method() string {
	return fmt.Sprintf("%v, over loopback, in %d rounds of %v", rig.ThisMachine(), e.rounds, e.turn)
}

// Faults returns the table of every fault on the servers.
func (e *edition) Faults(servers ...string) string {
	if e.planning {
		return ""
	}
	table, err := e.session.faultTable(e.ctx, faults, servers)
	e.failures = append(e.failures, err)
	var lines []string
	for _, line := range table {
		lines = append(lines, "| "+strings.Join(line, " | ")+" |")
	}
	return strings.Join(slices.Insert(lines, 1, strings.Repeat("|---", len(table[0]))+"|"), "\n")
}

// marked sets a table between the comments by which a page holds it.
func marked(name, table string) string {
	return "<!-- measured: " + name + " -->\n" + strings.TrimSpace(table) + "\n<!-- end -->"
}

func markedIn(name string) *regexp.Regexp {
	return regexp.MustCompile(`(?s)<!-- measured: ` + regexp.QuoteMeta(name) + ` -->.*?<!-- end -->`)
}

// updatePages replaces the named table in whichever page has it.
func updatePages(ctx context.Context, name, table string) error {
	root, err := checkout(ctx)
	if err != nil {
		return err
	}
	for _, page := range publishedPages {
		path := filepath.Join(root, page)
		text, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		if markedIn(name).Match(text) {
			return os.WriteFile(path, markedIn(name).ReplaceAllLiteral(text, []byte(marked(name, table))), 0o644)
		}
	}
	return fmt.Errorf("no page has the table %s", name)
}
