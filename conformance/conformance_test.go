package conformance

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport"
)

// A builtin is one of Gyre's own transports. Each registers in a file of its
// own, under its build constraints.
type builtin struct {
	// name is the subtest's. Up to any hyphen it is the transport's.
	name string
	// open returns an error if this machine forbids the transport.
	open func() (core.Transport, error)
}

var builtins []builtin

func register(name string, open func() (core.Transport, error)) {
	builtins = append(builtins, builtin{name, open})
}

func (b builtin) transport(t *testing.T) core.Transport {
	transport, err := b.open()
	if err != nil {
		t.Skipf("this machine forbids %s: %v", b.name, err)
	}
	return transport
}

func TestConformance(t *testing.T) {
	for _, b := range builtins {
		t.Run(b.name, func(t *testing.T) {
			if testing.Short() && b.name != transport.Default().Info().Name {
				t.Skip("-short runs only this build's default transport")
			}
			Run(t, b.transport(t))
		})
	}
}

// TestBuiltinsLackExactlyWhatTheContractSays keeps a transport from losing a
// capability unnoticed, which would only make the suite skip its cases.
func TestBuiltinsLackExactlyWhatTheContractSays(t *testing.T) {
	lacks := map[string]core.Capability{
		"oio":  core.CapRebuild | core.CapSelectStrategy | core.CapIORatio,
		"gnet": core.CapRebuild | core.CapSelectStrategy,
	}
	for _, b := range builtins {
		t.Run(b.name, func(t *testing.T) {
			family, _, _ := strings.Cut(b.name, "-")
			assert.Equal(t, lacks[family].String(), b.transport(t).Info().Lacks.String())
		})
	}
}
