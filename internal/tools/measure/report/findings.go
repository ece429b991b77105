package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/gyre/gyre/internal/tools/measure/rig"
)

const (
	// clearGap is the ratio that the nearer quartile of the rounds must pass for a difference to count.
	clearGap = 1.10
	// memoryGap is the ratio from which a difference in memory counts.
	memoryGap = 2
	// loudNoise is the noise from which the reader is told to run again.
	loudNoise = 0.15
)

// A duel sets the first transport of each model against the other.
type duel struct {
	*Report
	nio, oio string
}

// Conclude fills in the findings from the rows.
func (r *Report) Conclude() {
	d := duel{r, r.firstOf(NIO), r.firstOf(OIO)}
	findings := []string{"Only one model was measured, so there is nothing to choose between.", d.memory()}
	switch {
	case !r.Measured():
		findings = []string{"Nothing was measured."}
	case d.nio != "" && d.oio != "":
		findings = []string{d.advice(), d.cpu(Echo, "Echo"), d.cpu(Idle, "Mostly idle"), d.memory(), d.cpu(Churn, "Churn"), d.blocking(), d.offloaded(), d.busy()}
	}
	findings = slices.Concat(r.warnings(), findings, []string{r.noise()})
	r.Findings = slices.DeleteFunc(findings, func(s string) bool { return s == "" })
}

// warnings returns what spoils the figures. Every output puts them before its verdict or its charts.
func (r *Report) warnings() (warnings []string) {
	if !r.Complete {
		warnings = append(warnings, "The run was interrupted: this is what it had measured.")
	}
	if taken := rig.SpreadOf(r.each(func(r *Result) float64 { return r.Contention })).Median; taken > rig.Crowded {
		warnings = append(warnings, fmt.Sprintf("Other programs took %s of the load's cores, which spoils these figures: run again when the machine is quiet.", percent(taken)))
	}
	return warnings
}

// each returns one figure of every row that has a result.
func (r *Report) each(figure func(*Result) float64) (figures []float64) {
	for _, w := range r.Workloads {
		for _, row := range w.Rows {
			if row.Result != nil {
				figures = append(figures, figure(row.Result))
			}
		}
	}
	return figures
}

func (r *Report) firstOf(model string) string {
	for _, w := range r.Workloads {
		for _, row := range w.Rows {
			if row.Model == model && row.Result != nil {
				return row.Transport
			}
		}
	}
	return ""
}

// A bout is the two results at one number of connections.
type bout struct {
	conns    int
	nio, oio *Result
}

func (d duel) bouts(workload string) (bouts []bout) {
	w := d.workload(workload)
	for _, conns := range w.counts() {
		if b := (bout{conns, w.result(d.nio, conns), w.result(d.oio, conns)}); b.nio != nil && b.oio != nil {
			bouts = append(bouts, b)
		}
	}
	return bouts
}

// lead returns OIO's cost over NIO's, round by round, or 1 if they are level.
// It is 0 if some round lacks that cost.
func (b bout) lead(seconds func(Round) float64) float64 {
	costs := func(r *Result) (costs []float64) {
		for _, round := range r.Rounds {
			costs = append(costs, seconds(round)/float64(max(round.Requests, 1)))
		}
		return costs
	}
	oio, nio := costs(b.oio), costs(b.nio)
	if slices.Contains(oio, 0) || slices.Contains(nio, 0) {
		return 0
	}
	if ratio := rig.Ratio(oio, nio); ratio.Low > clearGap || ratio.High < 1/clearGap {
		return ratio.Median
	}
	return 1
}

func cpuSeconds(r Round) float64  { return r.CPUSeconds }
func wallSeconds(r Round) float64 { return r.Seconds }

func (b bout) nioIsLighter() bool {
	return b.nio.Resident > 0 && b.oio.Resident > memoryGap*b.nio.Resident
}

// advice names the fewest connections from which NIO is ahead at every number tried.
func (d duel) advice() string {
	bouts := d.bouts(Echo)
	if bouts == nil {
		bouts = d.bouts(Idle)
	}
	if bouts == nil {
		return ""
	}
	from := func(ahead func(bout) bool) int {
		i := len(bouts)
		for i > 0 && ahead(bouts[i-1]) {
			i--
		}
		return i
	}
	cpu, memory := from(func(b bout) bool { return b.lead(cpuSeconds) > 1 }), from(bout.nioIsLighter)
	var gains []string
	if cpu < len(bouts) {
		gains = append(gains, "less CPU from "+connections(bouts[cpu].conns))
	}
	if memory < len(bouts) {
		gains = append(gains, "under half the memory from "+connections(bouts[memory].conns))
	}
	why := fmt.Sprintf("Against %s, %s needs %s.", d.oio, d.nio, strings.Join(gains, ", and "))
	switch first := min(cpu, memory); first {
	case 0:
		return "Unless your handlers block, use NIO at every number of connections tried. " + why
	case len(bouts):
		return fmt.Sprintf("Use the model that suits your code: up to %s, NIO (%s) has no lasting lead over OIO (%s) in CPU or memory.",
			connections(bouts[first-1].conns), d.nio, d.oio)
	default:
		return fmt.Sprintf("The model starts to matter between %s and %s. Below that, use the one that suits your code; above it, use NIO and offload what blocks. %s",
			comma(bouts[first-1].conns), connections(bouts[first].conns), why)
	}
}

func (d duel) cpu(workload, name string) string {
	verdicts := [...]string{d.nio + " needs less CPU", d.oio + " needs less CPU", d.nio + " and " + d.oio + " need the same CPU, within noise,"}
	var counts, savings [len(verdicts)][]string
	for _, b := range d.bouts(workload) {
		verdict, lead := 2, b.lead(cpuSeconds)
		switch {
		case lead == 0:
			continue
		case lead > 1:
			verdict = 0
		case lead < 1:
			verdict = 1
		}
		counts[verdict] = append(counts[verdict], comma(b.conns))
		if lead != 1 {
			savings[verdict] = append(savings[verdict], percent(1-min(lead, 1/lead)))
		}
	}
	var clauses []string
	for i, verdict := range verdicts {
		if counts[i] == nil {
			continue
		}
		clause := verdict + " at " + english.WordSeries(counts[i], "and") + " connection"
		if counts[i][len(counts[i])-1] != "1" {
			clause += "s"
		}
		if savings[i] != nil {
			clause += " (by " + english.WordSeries(savings[i], "and") + ")"
		}
		clauses = append(clauses, clause)
	}
	return prefixed(name+": ", sentence(clauses))
}

func sentence(clauses []string) string {
	if clauses == nil {
		return ""
	}
	return strings.Join(clauses, "; ") + "."
}

// memory describes each transport that matters to the choice at the most connections that it reached.
func (d duel) memory() string {
	w := d.workload(Idle)
	if w.Rows == nil {
		w = d.workload(Echo)
	}
	largest := map[string]Row{}
	for _, row := range w.Rows {
		if row.Result != nil && row.Result.Resident > 0 && (row.Transport == d.nio || row.Model == OIO) {
			largest[row.Transport] = row
		}
	}
	var clauses []string
	for _, transport := range d.transports() {
		if row, ok := largest[transport]; ok {
			clauses = append(clauses, fmt.Sprintf("%s holds %s in %s MiB, with %s on %s", transport, connections(row.Connections),
				mebibytes(row.Result.Resident), plural(row.Result.Goroutines, "goroutine"), plural(row.Result.Threads, "thread")))
		}
	}
	return prefixed("Memory: ", sentence(clauses))
}

// pace compares the two at the workload's most connections, and says whether OIO is ahead.
func (d duel) pace(workload string) (text string, oioAhead bool) {
	bouts := d.bouts(workload)
	if bouts == nil {
		return "", false
	}
	b := bouts[len(bouts)-1]
	if d.Settings.Rate > 0 { // throughput is then the rate's, not the server's
		return fmt.Sprintf("at %s p99 is %s on %s and %s on %s.", connections(b.conns), microseconds(b.nio.P99), d.nio, microseconds(b.oio.P99), d.oio),
			b.nio.P50 > 2*b.oio.P50
	}
	verdict, lead := "neither is clearly ahead", b.lead(wallSeconds)
	if lead > 1 {
		verdict = d.nio + " is " + times(lead) + " as fast"
	} else if lead < 1 {
		verdict = d.oio + " is " + times(1/lead) + " as fast"
	}
	return fmt.Sprintf("at %s %s answers %s requests a second and %s %s, so %s.",
		connections(b.conns), d.nio, compact(b.nio.Throughput), d.oio, compact(b.oio.Throughput), verdict), lead < 1
}

func (d duel) blocking() string {
	text, oioAhead := d.pace(Blocking)
	if oioAhead {
		text += " While a handler blocks, every other connection of its loop waits; under OIO it has the loop to itself."
	}
	return prefixed("A handler that blocks: ", text)
}

func (d duel) offloaded() string {
	text, _ := d.pace(Offloaded)
	return prefixed("With that work offloaded: ", text)
}

func (d duel) busy() string {
	text, _ := d.pace(Busy)
	return prefixed("Beside goroutines that compute: ", text)
}

func prefixed(prefix, text string) string {
	if text == "" {
		return ""
	}
	return prefix + text
}

func (r *Report) noise() string {
	noises := r.each(func(r *Result) float64 { return r.Noise })
	if noises == nil {
		return ""
	}
	typical := rig.SpreadOf(noises).Median
	text := fmt.Sprintf("Noise: ±%s in a typical row, and ±%s at worst. A difference in speed counts only if it passes %s in four rounds of five.",
		percent(typical), percent(slices.Max(noises)), percent(clearGap-1))
	if typical > loudNoise {
		text += " A longer -duration would steady the figures."
	}
	return text
}
