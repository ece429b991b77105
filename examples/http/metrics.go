package main

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/gyre/gyre/core"
)

// groupCollector takes one snapshot of a group's stats for each scrape.
type groupCollector struct{ group *core.Group }

func (c groupCollector) Describe(descriptions chan<- *prometheus.Desc) {
	prometheus.DescribeByCollect(c, descriptions)
}

func (c groupCollector) Collect(metrics chan<- prometheus.Metric) {
	labels := prometheus.Labels{"transport": c.group.Transport().Name}
	report := func(name string, kind prometheus.ValueType, value float64, help string) {
		metrics <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, labels), kind, value)
	}
	const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue
	stats := c.group.Stats()
	report("gyre_channels", gauge, float64(stats.Channels), "Open channels.")
	report("gyre_queued_tasks", gauge, float64(stats.QueuedTasks), "Tasks that have yet to start.")
	report("gyre_read_bytes_total", counter, float64(stats.BytesRead), "Bytes that have arrived.")
	report("gyre_written_bytes_total", counter, float64(stats.BytesWritten), "Bytes that the kernel has taken.")
	report("gyre_busy_seconds_total", counter, stats.Busy.Seconds(), "Time that loops spent on I/O and tasks.")
	report("gyre_wakeups_total", counter, float64(stats.Wakeups), "Times that a sleeping loop was woken.")
	report("gyre_rebuilds_total", counter, float64(stats.Rebuilds), "Times that a poller was replaced.")
	report("gyre_accept_errors_total", counter, float64(stats.AcceptErrors), "Failed accepts.")
}
