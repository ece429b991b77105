package report

import (
	"fmt"
	"io"
	"strings"
)

const textWidth = 79

var (
	textColumns = []string{"req/s", "noise", "p50", "p99", "p99.9", "CPU", "MiB", "loops", "gorout.", "threads"}
	textWidths  = []int{6, 6, 6, 6, 6, 7, 5, 6, 8, 8}
)

// WriteText writes the tables and then the findings, for a terminal of 80 columns.
// If styled is true it uses bold and faint type.
func (r *Report) WriteText(w io.Writer, styled bool) error {
	var b strings.Builder
	style := func(code int, text string) string {
		if !styled {
			return text
		}
		return fmt.Sprintf("\x1b[%dm%s\x1b[0m", code, text)
	}
	const bold, faint = 1, 2
	fmt.Fprintf(&b, "%s\n%s\n", style(bold, wrap("", "Gyre on "+r.Machine.String())), wrap("", r.Settings.String()+" "+legend))
	for _, workload := range r.Workloads {
		fmt.Fprintf(&b, "\n%s\n%s\n\n%s\n", style(bold, workload.Title), wrap("", workload.Description), style(bold, textLine("", textColumns)))
		for i, row := range workload.Rows {
			if i == 0 || row.Connections != workload.Rows[i-1].Connections {
				fmt.Fprintln(&b, style(faint, connections(row.Connections)))
			}
			if row.Result == nil {
				fmt.Fprintln(&b, wrap(fmt.Sprintf("  %-13s", row.Transport), row.Stopped))
				continue
			}
			fmt.Fprintln(&b, textLine(row.Transport, row.Result.cells()))
			if remark := row.Result.remark(); remark != "" {
				fmt.Fprintf(&b, "%15s%s\n", "", remark)
			}
		}
	}
	fmt.Fprintf(&b, "\n%s\n", style(bold, "What this shows"))
	for _, finding := range r.Findings {
		fmt.Fprintln(&b, wrap("- ", finding))
	}
	_, err := io.WriteString(w, b.String())
	return err
}

func textLine(name string, cells []string) string {
	line := fmt.Sprintf("  %-12s", name)
	for i, cell := range cells {
		line += fmt.Sprintf(" %*s", textWidths[i]-1, cell)
	}
	return line
}

// wrap fills lines with text: the first after lead, and the others indented as far.
func wrap(lead, text string) string {
	var lines []string
	line := lead
	for i, word := range strings.Fields(text) {
		switch {
		case i == 0:
			line += word
		case len([]rune(line+word)) >= textWidth:
			lines, line = append(lines, line), strings.Repeat(" ", len(lead))+word
		default:
			line += " " + word
		}
	}
	return strings.Join(append(lines, line), "\n")
}
