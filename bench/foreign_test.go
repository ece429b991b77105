//go:build linux

package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/internal/testenv"
)

// TestRowsBesideOtherPrograms checks that each server answers its load correctly, but no timing.
func TestRowsBesideOtherPrograms(t *testing.T) {
	if !testenv.Long() {
		t.Skip("it compiles several servers, so it is a long test")
	}
	defer func(usual time.Duration) { jitWarmUp = usual }(jitWarmUp)
	jitWarmUp = time.Millisecond
	bin := t.TempDir()
	for _, c := range []struct{ rows, server string }{
		{"limit-large,limit-churn", "c"},
		{"limit", "netty"},
		{"proxy", "haproxy"},
		{"proxy-large", "haproxy-splice"},
		{"udp", "gnet"},
		{"udp", "net"},
	} {
		t.Run(c.server, func(t *testing.T) {
			if need := lacking(c.server); need != "" {
				t.Skipf("%s is not installed", need)
			}
			var out strings.Builder
			args := []string{"-bin", bin, "-rows", c.rows, "-servers", "gyre," + c.server, "-rounds", "1", "-turn", "5ms"}
			require.NoError(t, run(t.Context(), args, &out), "%s", &out)
			assert.Regexp(t, `\| gyre +\| [1-9].*\n\| `+c.server+` +\| [1-9]`, out.String())
		})
	}
}

func TestAnAbsentPeerIsNamed(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	var out strings.Builder
	require.NoError(t, run(t.Context(), []string{"-rows", "limit"}, &out))
	for _, line := range []string{"c is absent: it needs cc", "netty is absent: it needs java"} {
		assert.Contains(t, out.String(), line)
	}
}
