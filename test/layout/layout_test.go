package layout

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/gyre/gyre/"

// A layer is some directories, and the lower layers that they may import beside their own.
type layer struct {
	name    string
	dirs    string // A directory that ends in a slash stands for all below it.
	imports string
}

// layers runs from the bottom up. A package is in the layer with the longest match.
var layers = []layer{
	{"leaves", "internal/", ""},
	{"core", "core core/", "leaves"},
	{"helpers", "internal/oncore/", "leaves core"},
	{"transports", "transport transport/", "leaves core helpers"},
	{"handlers", "codec handler handler/ netconn looptest pool", "leaves core helpers"},
	// A protocol uses only exported API, which shows that anyone could have written it.
	{"protocols", "codec/", "core handlers"},
	{"suite", "conformance conformance/", "leaves core helpers handlers"},
	{"web", "web web/", "core transports handlers protocols"},
	{"tools", "internal/tools/", "leaves core"},
	{"programs", "cmd/ bench bench/ examples/ interop interop/ test/", "leaves core helpers transports handlers protocols suite web tools"},
}

func layerOf(t *testing.T, dir string) (found layer) {
	longest := 0
	for _, l := range layers {
		for pattern := range strings.FieldsSeq(l.dirs) {
			matches := dir == pattern || strings.HasSuffix(pattern, "/") && strings.HasPrefix(dir, pattern)
			if matches && len(pattern) > longest {
				found, longest = l, len(pattern)
			}
		}
	}
	require.Positive(t, longest, "%s is in no layer", dir)
	return found
}

// TestImportsRunOneWay reads the files of every platform. Tests may import what they like.
func TestImportsRunOneWay(t *testing.T) {
	repository, checked := os.DirFS("../.."), 0
	require.NoError(t, fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && name != "." && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		if err != nil || !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
			return err
		}
		source, err := fs.ReadFile(repository, name)
		require.NoError(t, err)
		file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.ImportsOnly)
		require.NoError(t, err)
		for _, spec := range file.Imports {
			if dir, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module); ours {
				from, to := layerOf(t, path.Dir(name)), layerOf(t, dir)
				allowed := from == to || slices.Contains(strings.Fields(from.imports), to.name)
				assert.True(t, allowed, "%s imports %s, but %s may import only: %s", name, dir, from.name, from.imports)
				checked++
			}
		}
		return nil
	}))
	assert.Greater(t, checked, 100)
}
