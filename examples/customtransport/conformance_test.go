package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/conformance"
)

func TestConformance(t *testing.T) { conformance.Run(t, newNetwork()) }

func TestRun(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out))
	require.Equal(t, "memory: \"hello\" came back\n", out.String())
}
