package main

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/shirou/gopsutil/v4/process"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/internal/tools/measure/child"
	"github.com/gyre/gyre/internal/tools/measure/report"
	"github.com/gyre/gyre/internal/tools/measure/rig"
	"github.com/gyre/gyre/transport"
)

func TestMain(m *testing.M) {
	rig.ServeLoadIfAsked()
	serveIfAsked()
	os.Exit(m.Run())
}

func gyre(ctx context.Context, args ...string) (status int, stdout, stderr string) {
	var out, errs strings.Builder
	status = run(ctx, args, &out, &errs)
	return status, out.String(), errs.String()
}

func assertNoChildren(t *testing.T) {
	if runtime.GOOS == "linux" {
		children, err := (&process.Process{Pid: int32(os.Getpid())}).Children()
		require.NoError(t, err)
		assert.Empty(t, children)
	}
}

func TestCompareMeasuresTheQuickWorkloadsOnEveryTransport(t *testing.T) {
	page := filepath.Join(t.TempDir(), "report.html")
	status, stdout, stderr := gyre(t.Context(), "compare", "-workload", "echo,idle,churn,blocking,offloaded", "-conns", "12", "-duration", "10ms", "-json", "-", "-html", page)
	require.Zero(t, status, stderr)
	assert.Contains(t, stderr, "What this shows")
	assert.FileExists(t, page)
	assertNoChildren(t)

	var r report.Report
	require.NoError(t, json.Unmarshal([]byte(stdout), &r))
	assert.True(t, r.Complete)
	require.Len(t, r.Workloads, 5)
	for _, w := range r.Workloads {
		require.Len(t, w.Rows, len(catalog()))
		for i, row := range w.Rows {
			if err := catalog()[i].probe(); err != nil {
				assert.Contains(t, row.Stopped, err.Error())
				continue
			}
			require.NotNil(t, row.Result, "%s on %s: %s", w.Name, row.Transport, row.Stopped)
			assert.Positive(t, row.Result.Throughput)
			assert.Positive(t, row.Result.Threads)
			if w.Name == report.Idle {
				assert.Equal(t, row.Model == report.OIO, row.Result.Loops >= 12, "%s has %d loops", row.Transport, row.Result.Loops)
			}
			if w.Name == report.Blocking || w.Name == report.Offloaded {
				assert.GreaterOrEqual(t, row.Result.P50, 1000.0)
			}
		}
	}
}

// A turn beside busy goroutines takes several of their time slices, however short it is meant to be.
func TestCompareMeasuresBesideBusyGoroutines(t *testing.T) {
	transports := catalog()[0].name()
	if testenv.Long() {
		transports = "all"
	}
	status, stdout, stderr := gyre(t.Context(), "compare", "-workload", "busy", "-transports", transports, "-conns", "2", "-duration", "100ms", "-json", "-")
	require.Zero(t, status, stderr)
	assertNoChildren(t)
	var r report.Report
	require.NoError(t, json.Unmarshal([]byte(stdout), &r))
	require.Len(t, r.Workloads, 1)
	assert.Equal(t, report.Busy, r.Workloads[0].Name)
	row := r.Workloads[0].Rows[0]
	require.NotNil(t, row.Result, row.Stopped)
	assert.Positive(t, row.Result.Throughput)
}

func TestARowSaysWhichLimitStoppedIt(t *testing.T) {
	status, stdout, _ := gyre(t.Context(), "compare", "-workload", "blocking", "-conns", "2k")
	assert.Equal(t, 1, status)
	assert.Contains(t, stdout, "not run: this workload stops at 1,000 connections")
}

func TestAnInterruptKeepsTheFinishedRowsAndNoChild(t *testing.T) {
	plan, _, err := parseCompare([]string{"-transports", catalog()[0].name(), "-conns", "1,2", "-duration", "10ms"}, io.Discard)
	require.NoError(t, err)
	self, err := os.Executable()
	require.NoError(t, err)
	plan.Server = child.Command{Path: self, Env: []string{serverRole + "=1"}}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	plan.Progress = func(done, _ int, _ string) {
		if done == 1 {
			time.AfterFunc(5*time.Millisecond, cancel) // as the next row's processes start
		}
	}
	r, err := plan.Run(ctx)
	require.NoError(t, err)
	assert.False(t, r.Complete)
	assert.NotNil(t, r.Workloads[0].Rows[0].Result)
	assertNoChildren(t)

	status, stdout, _ := gyre(ctx, "compare")
	assert.Equal(t, 130, status)
	assert.Contains(t, stdout, "interrupted")
}

func TestFlagsTakeWhatPeopleType(t *testing.T) {
	plan, _, err := parseCompare([]string{"-transports", " OIO, oio", "-conns", "1, 10K", "-size", "4 KiB", "--duration=2", "-rate", "20k/s", "-workload", "Echo"}, io.Discard)
	require.NoError(t, err)
	assert.Len(t, plan.Transports, 1)
	assert.Equal(t, []int{1, 10_000}, plan.Conns)
	assert.Equal(t, 4096, plan.Size)
	assert.Equal(t, 2*time.Second, plan.Duration)
	assert.Equal(t, 20_000, plan.Rate)
	assert.Equal(t, []string{"echo"}, plan.Workloads)
}

func TestAWrongValueListsTheRightOnes(t *testing.T) {
	for args, want := range map[string]string{
		"":                        "gyre transports",
		"comprae":                 "compare or transports",
		"compare -transports nio": catalog()[0].name(),
		"compare -workload http":  "echo, idle, churn, blocking, offloaded, busy",
		"compare -conns 0":        "10k",
		"compare -size 1GiB":      "16 MiB",
		"compare -duration -1s":   "500ms",
		"compare -conns 1, 10":    "quotes",
		"compare -json a -html a": "already",
	} {
		status, stdout, stderr := gyre(t.Context(), strings.Fields(args)...)
		assert.Equal(t, 2, status, args)
		assert.Empty(t, stdout, args)
		assert.Contains(t, stderr, want, args)
	}
}

func TestABadPathFailsBeforeTheRunAndHarmsNoFile(t *testing.T) {
	dir := t.TempDir()
	old := filepath.Join(dir, "old.json")
	require.NoError(t, os.WriteFile(old, []byte("kept"), 0o600))
	status, stdout, stderr := gyre(t.Context(), "compare", "-json", old, "-svg", filepath.Join(dir, "new.svg"), "-html", filepath.Join(dir, "missing", "a.html"))
	assert.Equal(t, 1, status)
	assert.Empty(t, stdout)
	assert.Contains(t, stderr, "a.html")
	assert.NoFileExists(t, filepath.Join(dir, "new.svg"))
	content, err := os.ReadFile(old)
	require.NoError(t, err)
	assert.Equal(t, "kept", string(content))
}

func TestTransportsNamesTheDefault(t *testing.T) {
	status, stdout, _ := gyre(t.Context(), "transports")
	assert.Zero(t, status)
	assert.Contains(t, stdout, "default is "+transport.Default().Info().Name)
	assert.Regexp(t, `build tag .*gyre_oio`, stdout)
	assert.Regexp(t, `rebuild .* no\b`, stdout)
}

func TestTwoSpellingsOfOnePathAreRefused(t *testing.T) {
	t.Chdir(t.TempDir())
	absolute, err := filepath.Abs("report")
	require.NoError(t, err)
	for _, other := range []string{"./report", absolute} {
		_, _, err := parseCompare([]string{"-json", "report", "-html", other}, io.Discard)
		assert.ErrorContains(t, err, "already", other)
	}
}

func TestAFlagIsNotTakenForAFile(t *testing.T) {
	_, _, err := parseCompare([]string{"-json", "-html"}, io.Discard)
	assert.ErrorContains(t, err, "name a file")
	_, outputs, err := parseCompare([]string{"-json", "-", "-html", "./-"}, io.Discard)
	require.NoError(t, err)
	assert.Len(t, outputs, 2)
}
