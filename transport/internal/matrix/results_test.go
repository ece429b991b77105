package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyAPassCountsAsOne(t *testing.T) {
	results, err := parse(strings.NewReader(`
		{"Action":"pass","Package":"m/conformance","Test":"TestConformance/a/Loop/FIFO"}
		{"Action":"pass","Package":"m/conformance","Test":"TestConformance/a/Loop/FIFO_TLS"}
		{"Action":"output","Package":"m/conformance","Test":"TestConformance/a/Loop/Rebuild","Output":"    trial.go:9: it lacks x|y\n"}
		{"Action":"skip","Package":"m/conformance","Test":"TestConformance/a/Loop/Rebuild"}
		{"Action":"output","Package":"m/conformance","Test":"TestConformance/b","Output":"    b_test.go:1: forbidden\n"}
		{"Action":"skip","Package":"m/conformance","Test":"TestConformance/b"}
		{"Action":"fail","Package":"m/examples/c","Test":"TestConformance/Loop/FIFO"}
		{"Action":"run","Package":"m/examples/c","Test":"TestConformance/Loop/Rebuild"}
		{"Action":"fail","Package":"m/examples/c"}`))
	require.NoError(t, err)
	require.Equal(t, `| Area | Cases | a | b | c |
|---|---:|---:|---:|---:|
| Loop | 2 | 1 | 0 | 0, **2 failed** |
| **All** | 2 | 1 | 0 | 0, **2 failed** |

**Failed on c:** Loop/FIFO, Loop/Rebuild
`, results.markdown())
}

func TestAreasThatPassEverywhereShareARow(t *testing.T) {
	results, err := parse(strings.NewReader(`
		{"Action":"pass","Package":"m/conformance","Test":"TestConformance/a/Loop/FIFO"}
		{"Action":"skip","Package":"m/conformance","Test":"TestConformance/a/Poller/Rebuild"}
		{"Action":"pass","Package":"m/conformance","Test":"TestConformance/a/Timer/Order"}`))
	require.NoError(t, err)
	require.Equal(t, `| Area | Cases | a |
|---|---:|---:|
| Poller | 1 | 0 |
| The other areas | 2 | 2 |
| **All** | 3 | 2 |
`, results.markdown())
}

func TestARunWithoutCasesIsAnError(t *testing.T) {
	_, err := parse(strings.NewReader(`{"Action":"pass","Package":"m/conformance"}`))
	require.ErrorContains(t, err, "no case ran")
}
