package core

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAnIdleChannelStaysSmall(t *testing.T) {
	assert.LessOrEqual(t, int(unsafe.Sizeof(Channel{})), 176)
	assert.LessOrEqual(t, int(unsafe.Sizeof(Context{})), 48)
	assert.LessOrEqual(t, int(unsafe.Sizeof(Timer{})), 64)
}

// partsOf returns the fields of a struct that are themselves structs of this package.
func partsOf[Whole any]() map[string]reflect.Type {
	whole, parts := reflect.TypeFor[Whole](), map[string]reflect.Type{}
	for field := range whole.Fields() {
		if field.Type.Kind() == reflect.Struct && field.Type.PkgPath() == whole.PkgPath() {
			parts[field.Name] = field.Type
		}
	}
	return parts
}

// A reach is a use of a part's field from outside that part's methods.
type reach struct {
	part string
	at   token.Position
}

// reachesInto searches the package's source. A part's own methods use its fields through
// their receiver, so any spelling like ch.meter.backlog comes from outside.
func reachesInto(t *testing.T, parts map[string]reflect.Type) (found []reach) {
	names, err := filepath.Glob("*.go")
	require.NoError(t, err)
	if len(names) == 0 {
		t.Skip("this test reads the package's source, which is not here")
	}
	files := token.NewFileSet()
	for _, name := range names {
		if strings.HasSuffix(name, "_test.go") || name == "invariants.go" {
			continue
		}
		file, err := parser.ParseFile(files, name, nil, 0)
		require.NoError(t, err)
		ast.Inspect(file, func(node ast.Node) bool {
			if outer, ok := node.(*ast.SelectorExpr); ok {
				if inner, ok := outer.X.(*ast.SelectorExpr); ok && parts[inner.Sel.Name] != nil {
					if _, isField := parts[inner.Sel.Name].FieldByName(outer.Sel.Name); isField {
						found = append(found, reach{inner.Sel.Name, files.Position(outer.Pos())})
					}
				}
			}
			return true
		})
	}
	return found
}

func TestOnlyAChannelsPartTouchesItsFields(t *testing.T) {
	parts := partsOf[Channel]()
	require.Contains(t, parts, "life")
	assert.Empty(t, reachesInto(t, parts))
}

func TestOnlyALoopsPartTouchesItsFields(t *testing.T) {
	parts := partsOf[Loop]()
	require.Contains(t, parts, "roster")
	// These two are the private state of the Loop methods in one file.
	homes := map[string]string{"pace": "turn.go", "ending": "looplife.go"}
	for _, r := range reachesInto(t, parts) {
		assert.Equal(t, homes[r.part], r.at.Filename, "%v reaches into %s", r.at, r.part)
	}
}

func TestReleasedStructsStillTakeUnkeyedLiterals(t *testing.T) {
	assert.EqualValues(t, 8, Stats{1, 2, 3, 4, 5, 6, 7, 8}.AcceptErrors)
	assert.EqualValues(t, 2, FileRegion{nil, 1, 2}.Length)
	assert.Len(t, Datagram{[]byte{1}, nil}.Data, 1)
}
