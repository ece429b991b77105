//go:build linux

package main

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/internal/measure/rig"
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
