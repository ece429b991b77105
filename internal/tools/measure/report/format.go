package report

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// unknown stands for a figure that the OS does not tell.
const unknown = "n/a"

func comma(n int) string { return humanize.Comma(int64(n)) }

// rounded gives two significant digits, or all the whole ones: more would be noise.
func rounded(v float64) string {
	if v >= 9.95 {
		return strconv.FormatFloat(v, 'f', 0, 64)
	}
	return strings.TrimSuffix(strconv.FormatFloat(v, 'f', 1, 64), ".0")
}

func compact(v float64) string {
	switch {
	case v >= 999_500:
		return rounded(v/1e6) + "M"
	case v >= 999.5:
		return rounded(v/1e3) + "k"
	}
	return rounded(v)
}

func microseconds(us float64) string {
	switch {
	case us == 0:
		return unknown
	case us >= 999_500:
		return rounded(us/1e6) + "s"
	case us >= 999.5:
		return rounded(us/1e3) + "ms"
	}
	return rounded(us) + "µs"
}

func mebibytes(bytes uint64) string {
	if bytes == 0 {
		return unknown
	}
	return rounded(float64(bytes) / (1 << 20))
}

func percent(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }

func connections(n int) string { return plural(n, "connection") }

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return comma(n) + " " + noun + "s"
}

// times words a ratio of at least 1.
func times(ratio float64) string {
	if ratio < 2 {
		return fmt.Sprintf("%.1f times", math.Round(ratio*10)/10)
	}
	return rounded(ratio) + " times"
}

// cells returns the figures in the order of the tables' columns.
func (r *Result) cells() []string {
	return []string{
		compact(r.Throughput), "±" + percent(r.Noise),
		microseconds(r.P50), microseconds(r.P99), microseconds(r.P999), microseconds(r.CPU),
		mebibytes(r.Resident), strconv.Itoa(r.Loops), strconv.Itoa(r.Goroutines), strconv.Itoa(r.Threads),
	}
}

// remark says what a reader must know of a row besides its figures.
func (r *Result) remark() string {
	if r.Missed == 0 {
		return ""
	}
	return "fell behind the rate: " + plural(int(r.Missed), "request") + " never sent"
}

func (s Settings) String() string {
	pace := "each sent when the last is answered"
	if s.Rate > 0 {
		pace = comma(s.Rate) + " a second, each timed from when it was due"
	}
	placed := "not pinned"
	if s.Pinned {
		placed = "pinned apart"
	}
	round := time.Duration(s.RoundSeconds * float64(time.Second)).Round(time.Microsecond)
	return fmt.Sprintf("Requests of %s, %s; every reply verified. Server and load are separate processes on loopback, with %s each, %s. A row is %d rounds of %v.",
		humanize.IBytes(uint64(s.Size)), pace, plural(s.Cores, "core"), placed, s.Rounds, round)
}

const legend = "Noise is half the distance between the quartiles of the rounds' throughput. CPU is the server's, for each request, and memory is its resident set."
