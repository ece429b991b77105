package http2_test

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAProgramLinksOnlyWhatItImports(t *testing.T) {
	if _, err := exec.LookPath("go"); err != nil {
		t.Skip("there is no Go tool")
	}
	for from, unwanted := range map[string]string{".": "net/http\n", "../http1": "http2"} {
		linked, err := exec.Command("go", "list", "-deps", from).Output()
		require.NoError(t, err)
		assert.NotContains(t, string(linked), unwanted)
	}
}
