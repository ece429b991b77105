package report

import (
	"encoding/xml"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// row makes a row whose rounds each cost so many microseconds a request, of CPU and of time.
func row(transport string, conns int, mib uint64, costs ...float64) Row {
	result := &Result{Throughput: 1e6 / costs[0], CPU: costs[0], P99: 10 * costs[0], Resident: mib << 20}
	for _, cost := range costs {
		result.Rounds = append(result.Rounds, Round{Requests: 1e6, Seconds: cost, CPUSeconds: cost})
	}
	model := NIO
	if transport == "oio" {
		model = OIO
	}
	return Row{Transport: transport, Model: model, Connections: conns, Result: result}
}

func concluded(workload string, rows ...Row) *Report {
	r := &Report{Complete: true, Workloads: []Workload{{Name: workload, Rows: rows}}}
	r.Conclude()
	return r
}

func TestFindingsFollowTheFigures(t *testing.T) {
	for want, r := range map[string]*Report{
		"between 10 and 100 connections. Below that, use the one that suits your code; above it, use NIO and offload what blocks. Against oio, epoll needs less CPU from 100 connections, and under half the memory from 1,000": concluded(Echo,
			row("epoll", 1, 8, 5), row("oio", 1, 8, 10), row("epoll", 10, 8, 10), row("oio", 10, 8, 10),
			row("epoll", 100, 8, 10), row("oio", 100, 9, 15), row("epoll", 1000, 8, 10), row("oio", 1000, 30, 15)),
		"use NIO at every number":                     concluded(Echo, row("epoll", 1, 8, 5), row("oio", 1, 8, 10)),
		"Use the model that suits your code":          concluded(Echo, row("epoll", 1, 8, 10), row("oio", 1, 8, 5)),
		"oio needs less CPU at 1 connection (by 50%)": concluded(Churn, row("epoll", 1, 8, 10), row("oio", 1, 8, 5)),
		"need the same CPU, within noise, at 7":       concluded(Echo, row("epoll", 7, 8, 10, 10, 10, 10, 10), row("oio", 7, 8, 8, 9, 20, 20, 20)),
		"oio is 50 times as fast. While a handle":     concluded(Blocking, row("epoll", 100, 8, 1000), row("oio", 100, 8, 20)),
		"Beside goroutines that compute: at 100":      concluded(Busy, row("epoll", 100, 8, 20), row("oio", 100, 8, 90)),
		"epoll is 1.5 times as fast":                  concluded(Offloaded, row("epoll", 100, 8, 20), row("oio", 100, 8, 30)),
		"Only one model":                              concluded(Echo, row("oio", 1, 8, 10)),
		"Nothing was measured":                        concluded(Echo, Row{Transport: "oio", Model: OIO, Stopped: "no"}),
	} {
		assert.Contains(t, strings.Join(r.Findings, "\n"), want)
	}
}

func TestACrowdedMachineIsNamedBeforeTheVerdictAndOnTheImage(t *testing.T) {
	nio, oio := row("epoll", 1, 8, 5), row("oio", 1, 8, 10)
	quiet := concluded(Echo, nio, oio)
	assert.NotContains(t, strings.Join(quiet.Findings, "")+written(t, quiet.WriteSVG), "Other programs")
	nio.Result.Contention, oio.Result.Contention = 0.4, 0.4
	crowded := concluded(Echo, nio, oio)
	assert.Contains(t, crowded.Findings[0], "Other programs took 40%")
	assert.Contains(t, crowded.Findings[1], "use NIO")
	assert.Contains(t, written(t, crowded.WriteSVG), "Other programs took 40%")
}

func written(t *testing.T, write func(io.Writer) error) string {
	var b strings.Builder
	require.NoError(t, write(&b))
	return b.String()
}

func TestOutputs(t *testing.T) {
	r := concluded(Echo, row("epoll", 1, 8, 5), row("oio", 1, 8, 999.7), row("epoll", 10_000, 12, 7),
		Row{Transport: "oio", Model: OIO, Connections: 10_000, Stopped: "stopped: <script>" + strings.Repeat(" at length", 20)})

	text := written(t, func(w io.Writer) error { return r.WriteText(w, false) })
	assert.Regexp(t, `oio +1k +±0% +n/a +10ms +n/a +1ms +8 `, text)
	assert.Regexp(t, `10,000 connections\n.*\n +oio +stopped: <script>`, text)
	for line := range strings.Lines(text) {
		assert.LessOrEqual(t, len([]rune(line)), 80, line)
	}

	page := written(t, r.WriteHTML)
	assert.Contains(t, page, "stopped: &lt;script&gt;")
	assert.Equal(t, 4, strings.Count(page, `src="data:image/svg`))
	assert.NotRegexp(t, `<script|https?:|ZgotmplZ`, page)

	r.Machine.CPU = "A & <B>"
	var image struct {
		Text []string `xml:"text"`
	}
	require.NoError(t, xml.Unmarshal([]byte(written(t, r.WriteSVG)), &image))
	assert.Contains(t, image.Text, "Echo: server CPU for a request (log scale)")
	assert.Contains(t, image.Text[0], "A & <B>")
}
