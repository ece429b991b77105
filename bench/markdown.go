//go:build linux

package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/gyre/gyre/internal/tools/measure/rig"
)

func (s *session) printf(format string, args ...any) { _, _ = fmt.Fprintf(s.out, format, args...) }

// table prints rows as Markdown, padded so that it also reads well as it is. The first is the header.
func (s *session) table(rows [][]string) {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], len([]rune(cell)))
		}
	}
	for n, row := range rows {
		for i, cell := range row {
			s.printf("| %-*s ", widths[i], strings.ReplaceAll(cell, "|", `\|`))
		}
		s.printf("|\n")
		if n == 0 {
			for _, width := range widths {
				s.printf("|%s", strings.Repeat("-", width+2))
			}
			s.printf("|\n")
		}
	}
	s.printf("\n")
}

func count[N int | int64 | float64](n N) string { return humanize.Comma(int64(n)) }

func mebibytes[N int64 | uint64](n N) string { return fmt.Sprintf("%.1f MiB", float64(n)/(1<<20)) }

func micros(nanoseconds float64) string {
	return fmt.Sprintf("%.2f µs", nanoseconds/float64(time.Microsecond))
}

func ratio(r rig.Spread) string { return fmt.Sprintf("%.2f (%.2f–%.2f)", r.Median, r.Low, r.High) }

func median(values []float64) float64 { return rig.SpreadOf(values).Median }
