package corehook_test

import (
	"go/build"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// If a protocol needs a hook, a user's own protocol would need it too, so core must export it.
func TestTheProtocolsUseOnlyExportedAPI(t *testing.T) {
	if _, err := os.Stat("corehook.go"); err != nil {
		t.Skip("this test reads the module's source, which is not here")
	}
	for _, dir := range []string{"codec/http1", "codec/http1/nethttp", "codec/websocket"} {
		protocol, err := build.ImportDir("../../"+dir, 0)
		require.NoError(t, err)
		assert.NotContains(t, protocol.Imports, "github.com/gyre/gyre/internal/corehook", dir)
	}
}
