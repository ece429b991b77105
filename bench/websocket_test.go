//go:build linux

package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/internal/testenv"
)

// TestWebSocketRows has every server answer each kind of load, which verifies the replies.
func TestWebSocketRows(t *testing.T) {
	if !testenv.Long() {
		t.Skip("it builds six servers: set " + testenv.LongVariable)
	}
	bin := t.TempDir()
	for args, want := range map[string]string{
		"-rows ws-bursts,ws-room-bursts -rounds 1 -turn 1ms": `(?s)(\| push +\| [1-9].*\| nbiows +\| [1-9].*){2}`,
		"ws-hold -conns 25 -each 10 -rounds 1":               `(?s)\| 3 +\| 25 .*\| 1 +\| 25 `,
	} {
		var out strings.Builder
		require.NoError(t, run(t.Context(), append(strings.Fields(args), "-bin", bin), &out), "%s\n%s", args, &out)
		assert.Regexp(t, want, out.String())
	}
}
