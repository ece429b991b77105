package server

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A proxy that is put before an example with its own port forwards to itself.
func TestExamplesHaveTheirOwnDefaultPorts(t *testing.T) {
	programs, err := filepath.Glob("../../*/main.go")
	require.NoError(t, err)
	address, owners := regexp.MustCompile(`"127\.0\.0\.1:[1-9]\d*"`), map[string]string{}
	for _, program := range programs {
		source, err := os.ReadFile(program)
		require.NoError(t, err)
		if addr := address.FindString(string(source)); addr != "" {
			assert.Empty(t, owners[addr], "%s listens on %s too", program, addr)
			owners[addr] = program
		}
	}
	assert.NotEmpty(t, owners)
}
