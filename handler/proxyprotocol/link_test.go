package proxyprotocol_test

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOtherPackagesLinkNeitherOptionalLibrary(t *testing.T) {
	if _, err := exec.LookPath("go"); err != nil {
		t.Skip("there is no Go tool")
	}
	linked, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "..", "../../netconn", "../../transport", "../../codec/...").CombinedOutput()
	require.NoError(t, err, "%s", linked)
	assert.NotContains(t, string(linked), "go-proxyproto")
	assert.NotContains(t, string(linked), "x/time/rate")
}
