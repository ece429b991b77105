package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
)

// An event is a line of go test -json.
type event struct{ Action, Package, Test string }

type results struct {
	transports []string
	cases      []string // as Area/Case
	// outcomes holds the last action of each transport and case: "pass", "skip", or
	// anything else for a failure. The case "" stands for the whole transport.
	outcomes map[[2]string]string
}

func appendNew(list []string, item string) []string {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

func parse(events io.Reader) (*results, error) {
	r := &results{outcomes: map[[2]string]string{}}
	for decoder := json.NewDecoder(events); decoder.More(); {
		var e event
		if err := decoder.Decode(&e); err != nil {
			return nil, fmt.Errorf("reading go test's output: %w", err)
		}
		if e.Action == "build-fail" {
			return nil, errors.New("the tests do not compile")
		}
		r.add(e)
	}
	if len(r.cases) == 0 {
		return nil, errors.New("no case ran")
	}
	return r, nil
}

func (r *results) add(e event) {
	names := strings.Split(e.Test, "/")[1:]
	if owner := path.Base(e.Package); owner != "conformance" && e.Test != "" {
		names = slices.Insert(names, 0, owner) // such a package tests one transport
	}
	if len(names) != 1 && len(names) != 3 {
		return
	}
	key := [2]string{names[0], strings.Join(names[1:], "/")}
	r.transports = appendNew(r.transports, key[0])
	// Each transport runs another sample of the variants, so those are listed only if they fail.
	if variant := strings.Contains(key[1], "_"); key[1] != "" && (!variant || e.Action == "fail") {
		r.cases = appendNew(r.cases, key[1])
	}
	if e.Action != "output" {
		r.outcomes[key] = e.Action
	}
}

// of returns a case's outcome, which is its transport's if that was skipped.
func (r *results) of(transport, name string) string {
	if whole := r.outcomes[[2]string{transport, ""}]; whole == "skip" {
		return whole
	}
	return r.outcomes[[2]string{transport, name}]
}

func (r *results) markdown() string {
	var areas []string
	for _, name := range r.cases {
		areas = appendNew(areas, path.Dir(name))
	}
	var out strings.Builder
	row := func(cells ...string) { out.WriteString("| " + strings.Join(cells, " | ") + " |\n") }
	row(append([]string{"Area", "Cases"}, r.transports...)...)
	out.WriteString("|---" + strings.Repeat("|---:", len(r.transports)+1) + "|\n")
	var passedByAll []string
	for _, area := range areas {
		cases := slices.DeleteFunc(slices.Clone(r.cases), func(name string) bool { return path.Dir(name) != area })
		if r.allPassed(cases) {
			passedByAll = append(passedByAll, cases...)
		} else {
			row(r.tally(area, cases)...)
		}
	}
	if len(passedByAll) > 0 {
		row(r.tally("The other areas", passedByAll)...)
	}
	row(r.tally("**All**", r.cases)...)

	for _, transport := range r.transports {
		failed := slices.DeleteFunc(slices.Clone(r.cases), func(name string) bool {
			action := r.of(transport, name)
			return action == "pass" || action == "skip"
		})
		if len(failed) > 0 {
			fmt.Fprintf(&out, "\n**Failed on %s:** %s\n", transport, strings.Join(failed, ", "))
		}
	}
	return out.String()
}

// allPassed reports whether every transport passed every one of the cases.
func (r *results) allPassed(cases []string) bool {
	for _, transport := range r.transports {
		if slices.ContainsFunc(cases, func(name string) bool { return r.of(transport, name) != "pass" }) {
			return false
		}
	}
	return true
}

// tally is a row that counts each transport's passes.
func (r *results) tally(label string, cases []string) []string {
	cells := []string{label, fmt.Sprint(len(cases))}
	for _, transport := range r.transports {
		counts := map[string]int{}
		for _, name := range cases {
			counts[r.of(transport, name)]++
		}
		cell := fmt.Sprint(counts["pass"])
		if failed := len(cases) - counts["pass"] - counts["skip"]; failed > 0 {
			cell += fmt.Sprintf(", **%d failed**", failed)
		}
		cells = append(cells, cell)
	}
	return cells
}
