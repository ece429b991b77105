//go:build linux

package main

import (
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/internal/tools/measure/rig"
)

func TestMain(m *testing.M) {
	rig.ServeLoadIfAsked()
	os.Exit(m.Run())
}

// TestCommands runs each kind of row briefly. The loads verify every reply, and no timing is checked.
func TestCommands(t *testing.T) {
	if !testenv.Long() {
		t.Skip("it builds many servers: set " + testenv.LongVariable)
	}
	jitWarmUp = time.Millisecond
	const brief = " -rounds 1 -turn 5ms"
	figures := func(lines string) string { return `(?s)(\| [\w-]+ +\| [1-9].*){` + lines + `}` }
	bin := t.TempDir()
	for _, c := range []struct{ args, needs, want string }{
		{"-rows echo,churn -servers gyre,gnet,bare,nbio,netpoll,net" + brief, "", figures("12")},
		{"-rows frames,udp,loops -servers gyre,gnet" + brief, "", figures("6")},
		{"-rows large -servers gyre,c" + brief, "c", figures("2")},
		{"-rows limit -servers gyre,netty" + brief, "netty", figures("2")},
		{"-rows busy -servers gyre,net" + brief, "", `(?s)Turns of 800ms.*Busy goroutines' work × net`},
		{"-rows netconn,netconn-http,offload" + brief, "", figures("6")},
		{"-rows tail-gc -servers gyre,net -rounds 1 -turn 20ms", "", `\| net +\| [\d.]+ µs`},
		{"-rows ws-bursts,ws-room-bursts" + brief, "", figures("10")},
		{"-rows http-pipelined -servers web,fasthttp,nethttp,nbiohttp" + brief, "", figures("4")},
		{"-rows proxy-large,gateway" + brief, "haproxy nginx", figures("6")},
		{"-rows h2-large,h2-tls,h2-client" + brief, "h2o nginx", figures("10")},
		{"-rows h2-idle -servers gyre,h2o" + brief, "h2o", `\| gyre +\| [1-9].*\n\| h2o +\| 0 B +\| [1-9]`},
		{"faults -rows close -servers gyre,gnet", "", `all 16\.0 MiB arrive \| \*\*[\d.]+ MiB of 16\.0 MiB arrive`},
		{"faults -rows short-frames -servers gyre,net", "", `\| holds [\d.]+ MiB \| \*\*holds`},
		{"hold -conns 25 -each 10 -duration 1ms", "", `\| 127\.0\.0\.4 +\| 5 +\| 5 .*\n\| All +\| 25 +\| 25 `},
		{"ws-hold -conns 25 -each 10 -rounds 1", "", `(?s)\| 3 +\| 25 .*\| 1 +\| 25 `},
		{"soak -conns 20 -duration 20ms", "", `Passed`},
		{"publish -tables websocket -details " + os.DevNull + brief, "", `(?s)<!-- measured: websocket -->.*( \| \d+\.\d+.*){16}<!-- end -->`},
	} {
		t.Run(c.args, func(t *testing.T) {
			for server := range strings.FieldsSeq(c.needs) {
				if need := lacking(server); need != "" {
					t.Skipf("%s is not installed", need)
				}
			}
			var out strings.Builder
			require.NoError(t, run(t.Context(), append(strings.Fields(c.args), "-bin", bin), &out), "%s", &out)
			assert.Regexp(t, c.want, out.String())
		})
	}
}

func TestEachPublishedTableAsksForKnownRowsAndStandsOnce(t *testing.T) {
	require.NoError(t, new(edition).plan(tableNames()))
	var manual []byte
	for _, page := range publishedPages {
		text, err := os.ReadFile(filepath.Join("..", page))
		require.NoError(t, err)
		manual = append(manual, text...)
	}
	for _, name := range tableNames() {
		assert.Len(t, markedIn(name).FindAll(manual, -1), 1, name)
	}
}

func TestAPublishedRatioIsTakenWithinRounds(t *testing.T) {
	e := &edition{trials: map[string]*trial{"echo": {figures: map[string][]float64{"gyre": {2, 30, 8}, "gnet": {1, 10, 16}}}}}
	assert.Equal(t, "2.00 | n/a", e.Ratios("echo", "gnet", "gyre", "netty"))
	assert.Equal(t, "n/a", e.Ratios("echo", "netty", "gyre"))
}

func TestAPrebuiltRunSaysWhichBinaryIsMissing(t *testing.T) {
	for _, args := range []string{"-servers gyre -prebuilt", "-servers gyre@old"} {
		err := run(t.Context(), append(strings.Fields(args), "-rows", "echo", "-bin", t.TempDir()), io.Discard)
		assert.ErrorIs(t, err, os.ErrNotExist, args)
		assert.ErrorContains(t, err, "gyre-epoll", args)
	}
}

func TestAServerThatIsNotTheBenchsOwnHasNoOtherBuild(t *testing.T) {
	assert.ErrorContains(t, serversInto(new([]string))("web@old"), "web cannot be taken from another build")
}

func TestAServerThatCannotBeProfiledSaysSo(t *testing.T) {
	assert.ErrorContains(t, rig.Around(nil, netip.AddrPort{}, rig.Placement{}).Profile(t.Context(), "cpu.prof"), "cannot write a profile")
}

func TestAnAbsentPeerIsNamed(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	var out strings.Builder
	require.NoError(t, run(t.Context(), []string{"-rows", "limit"}, &out))
	for _, line := range []string{"c is absent: it needs cc", "netty is absent: it needs java"} {
		assert.Contains(t, out.String(), line)
	}
}
