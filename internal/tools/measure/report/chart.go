package report

import (
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/go-analyze/charts"
)

const chartWidth, chartHeight, captionHeight, warningHeight = 480, 290, 28, 18

// colours gives NIO cool colours and OIO warm ones, from Okabe and Ito's palette for colour-blind readers.
var colours = map[string]string{
	"epoll": "#0072b2", "kqueue": "#0072b2", "uring": "#009e73", "gnet": "#56b4e9",
	"oio": "#e69f00", "oio-threaded": "#d5402b",
}

// A figure is something to plot against the number of connections.
type figure struct {
	title  string
	value  func(*Result) float64
	format func(float64) string
}

var (
	throughputFigure = figure{"Requests a second", func(r *Result) float64 { return r.Throughput }, compact}
	cpuFigure        = figure{"Server CPU for a request", func(r *Result) float64 { return r.CPU }, axisTime}
	latencyFigure    = figure{"p99 latency", func(r *Result) float64 { return r.P99 }, axisTime}
	memoryFigure     = figure{"Resident memory, MiB", func(r *Result) float64 { return float64(r.Resident) / (1 << 20) }, rounded}
)

func axisTime(us float64) string {
	if us == 0 {
		return "0"
	}
	return microseconds(us)
}

// plot describes the chart of f, or returns false if no row has that figure.
func (r *Report) plot(w Workload, f figure, title string) (charts.LineChartOption, bool) {
	var series charts.LineSeriesList
	var palette []charts.Color
	var known []float64
	for _, transport := range r.transports() {
		line := charts.LineSeries{Name: transport}
		for _, conns := range w.counts() {
			value := charts.GetNullValue()
			if result := w.result(transport, conns); result != nil && f.value(result) > 0 {
				value = f.value(result)
				known = append(known, value)
			}
			line.Values = append(line.Values, value)
		}
		series, palette = append(series, line), append(palette, charts.ColorFromHex(colours[transport]))
	}
	if known == nil {
		return charts.LineChartOption{}, false
	}
	axis := linearAxis(slices.Max(known), f)
	if slices.Max(known) > 40*slices.Min(known) {
		axis, title = logAxis(series, slices.Min(known), slices.Max(known), f), title+" (log scale)"
	}
	var labels []string
	for _, conns := range w.counts() {
		labels = append(labels, comma(conns))
	}
	small := charts.FontStyle{FontSize: 9}
	axis.LabelFontStyle = small
	return charts.LineChartOption{
		Theme:           charts.GetTheme(charts.ThemeLight).WithSeriesColors(palette),
		Padding:         charts.NewBox(14, 14, 20, 10),
		SeriesList:      series,
		Title:           charts.TitleOption{Text: title, FontStyle: charts.FontStyle{FontSize: 11}},
		Legend:          charts.LegendOption{FontStyle: small, Symbol: charts.SymbolDot, Offset: charts.OffsetStr{Top: charts.PositionBottom}},
		XAxis:           charts.XAxisOption{Title: "connections", Labels: labels, LabelFontStyle: small, TitleFontStyle: small},
		YAxis:           []charts.YAxisOption{axis},
		Symbol:          charts.Symbol{Shape: charts.SymbolDot},
		LineStrokeWidth: 2,
	}, true
}

// linearAxis starts at zero, so that small differences look small.
func linearAxis(largest float64, f figure) charts.YAxisOption {
	step := math.Pow(10, math.Floor(math.Log10(largest/5)))
	for _, factor := range []float64{1, 2, 5, 10} {
		if largest <= 5*step*factor {
			step *= factor
			break
		}
	}
	steps := math.Ceil(largest / step)
	return charts.YAxisOption{Min: new(0.0), Max: new(steps * step), LabelCount: int(steps) + 1, ValueFormatter: f.format}
}

// logAxis replaces the series' values with their logarithms, and labels each power of ten.
func logAxis(series charts.LineSeriesList, least, largest float64, f figure) charts.YAxisOption {
	low, high := math.Floor(math.Log10(least)), math.Ceil(math.Log10(largest))
	for _, line := range series {
		for i, value := range line.Values {
			if value != charts.GetNullValue() {
				line.Values[i] = math.Log10(value) - low
			}
		}
	}
	return charts.YAxisOption{
		Min: new(0.0), Max: new(high - low), LabelCount: int(high-low) + 1,
		ValueFormatter: func(v float64) string { return f.format(math.Pow(10, v+low)) },
	}
}

// draw renders plots as one SVG image, two abreast, below the warnings and above the caption if there is one.
func draw(warnings []string, caption string, plots ...charts.LineChartOption) ([]byte, error) {
	columns, rows := min(len(plots), 2), (len(plots)+1)/2
	var lines []string
	for _, warning := range warnings {
		lines = append(lines, strings.Split(wrap("", warning), "\n")...)
	}
	headroom := len(lines) * warningHeight
	width, height := columns*chartWidth, headroom+rows*chartHeight
	if caption != "" {
		height += captionHeight
	}
	painter := charts.NewPainter(charts.PainterOptions{OutputFormat: charts.ChartOutputSVG, Width: width, Height: height})
	painter.FilledRect(0, 0, width, height, charts.ColorWhite, charts.ColorWhite, 0)
	if caption != "" {
		painter.Text(caption, 14, height-12, 0, charts.FontStyle{FontSize: 8, FontColor: charts.ColorFromHex("#566070")})
	}
	for i, line := range lines {
		painter.Text(line, 14, (i+1)*warningHeight, 0, charts.FontStyle{FontSize: 9, FontColor: charts.ColorFromHex("#b3261e")})
	}
	for i, plot := range plots {
		left, top := i%2*chartWidth, headroom+i/2*chartHeight
		cell := painter.Child(charts.PainterBoxOption(charts.NewBox(left, top, left+chartWidth, top+chartHeight)))
		if err := cell.LineChart(plot); err != nil {
			return nil, err
		}
	}
	return painter.Bytes()
}

// WriteSVG writes one image that sums the run up in at most four charts.
func (r *Report) WriteSVG(w io.Writer) error {
	var plots []charts.LineChartOption
	for _, p := range []struct {
		workload string
		figure   figure
		title    string
	}{
		{Echo, cpuFigure, "Echo: server CPU for a request"},
		{Idle, memoryFigure, "Mostly idle: resident memory, MiB"},
		{Blocking, throughputFigure, "Blocking for 1 ms: requests a second"},
		{Offloaded, throughputFigure, "Offloaded 1 ms of blocking: requests a second"},
		{Churn, throughputFigure, "Churn: connections a second"},
		{Busy, throughputFigure, "Beside busy goroutines: requests a second"},
	} {
		if plot, ok := r.plot(r.workload(p.workload), p.figure, p.title); ok && len(plots) < 4 {
			plots = append(plots, plot)
		}
	}
	if plots == nil {
		return errors.New("there are no figures to draw")
	}
	image, err := draw(r.warnings(), fmt.Sprintf("%v; %s for the server", r.Machine, plural(r.Settings.Cores, "core")), plots...)
	if err == nil {
		_, err = w.Write(image)
	}
	return err
}
