//go:build linux

package main

import (
	"io"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/internal/tools/measure/rig"
)

func TestMain(m *testing.M) {
	rig.ServeLoadIfAsked()
	os.Exit(m.Run())
}

// TestSmoke runs each command briefly, and checks the shape of what it prints but no timing.
func TestSmoke(t *testing.T) {
	bin := t.TempDir()
	for _, c := range []struct{ args, want string }{
		{"-rows echo,frames -servers gyre,gnet -rounds 2 -turn 5ms", `(?s)(\| gnet +\| [1-9][\d,]* +\| 1\.00 .*){2}`},
		{"faults -rows close -servers gyre,gnet", `all 16\.0 MiB arrive \| \*\*[\d.]+ MiB of 16\.0 MiB arrive`},
		{"hold -conns 25 -each 10 -duration 1ms", `\| 127\.0\.0\.4 +\| 5 +\| 5 .*\n\| All +\| 25 +\| 25 `},
		{"soak -conns 20 -duration 20ms", `Passed`},
	} {
		var out strings.Builder
		require.NoError(t, run(t.Context(), append(strings.Fields(c.args), "-bin", bin), &out), "%s\n%s", c.args, &out)
		assert.Regexp(t, c.want, out.String())
	}
}

// TestRowsBesideGoroutines builds several more servers, so it is left to CI.
func TestRowsBesideGoroutines(t *testing.T) {
	if !testenv.Long() {
		t.Skip("set " + testenv.LongVariable + " to run it")
	}
	bin := t.TempDir()
	for _, c := range []struct{ args, want string }{
		{"-rows busy -servers gyre,net -rounds 1 -turn 50ms", `(?s)Turns of 800ms.*Busy goroutines' work × net`},
		{"-rows netconn,netconn-http,offload -rounds 1 -turn 5ms", `(?s)(\| gyre +\| [1-9][\d,]* .*){3}`},
		{"-rows tail-gc -servers gyre,net -rounds 1 -turn 20ms", `\| net +\| [\d.]+ µs`},
		{"faults -rows short-frames -servers gyre,net", `\| holds [\d.]+ MiB \| \*\*holds`},
	} {
		var out strings.Builder
		require.NoError(t, run(t.Context(), append(strings.Fields(c.args), "-bin", bin), &out), "%s\n%s", c.args, &out)
		assert.Regexp(t, c.want, out.String())
	}
}

func TestAPrebuiltRunSaysWhichBinaryIsMissing(t *testing.T) {
	for _, args := range []string{"-servers gyre -prebuilt", "-servers gyre@old"} {
		err := run(t.Context(), append(strings.Fields(args), "-rows", "echo", "-bin", t.TempDir()), io.Discard)
		assert.ErrorIs(t, err, os.ErrNotExist, args)
		assert.ErrorContains(t, err, "gyre-epoll", args)
	}
}
