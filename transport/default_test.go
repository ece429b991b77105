package transport_test

import (
	"errors"
	"go/build"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const parent = "github.com/gyre/gyre/transport/"

var names = []string{"epoll", "kqueue", "oio", "gnet", "uring"}

// available lists a system's transports, with its default first.
func available(goos string) []string {
	switch goos {
	case "linux":
		return []string{"epoll", "oio", "gnet", "uring"}
	case "darwin", "dragonfly", "freebsd", "netbsd", "openbsd":
		return []string{"kqueue", "oio", "gnet"}
	default:
		return []string{"oio"}
	}
}

func tags(names ...string) (tags []string) {
	for _, name := range names {
		tags = append(tags, "gyre_"+name)
	}
	return tags
}

// needSource skips a test whose binary was copied to another machine.
func needSource(t *testing.T) {
	if _, err := os.Stat("default_test.go"); errors.Is(err, fs.ErrNotExist) {
		t.Skip("the test binary is running away from its source")
	}
}

func goTool(t *testing.T, verb string, chosen []string, args ...string) (string, error) {
	needSource(t)
	if _, err := exec.LookPath("go"); err != nil {
		t.Skip("there is no Go tool")
	}
	command := exec.CommandContext(t.Context(), "go", append([]string{verb, "-tags=" + strings.Join(tags(chosen...), ",")}, args...)...)
	output, err := command.CombinedOutput()
	return string(output), err
}

func TestEverySetOfTagsSelectsOneFile(t *testing.T) {
	needSource(t)
	for _, goos := range []string{"linux", "darwin", "dragonfly", "freebsd", "netbsd", "openbsd", "windows", "solaris"} {
		for set := range 1 << len(names) {
			var chosen []string
			for bit, name := range names {
				if set&(1<<bit) != 0 {
					chosen = append(chosen, name)
				}
			}
			want := "refuse_several.go"
			switch {
			case len(chosen) == 0:
				want = "choose_" + available(goos)[0] + ".go"
			case len(chosen) == 1 && slices.Contains(available(goos), chosen[0]):
				want = "choose_" + chosen[0] + ".go"
			case len(chosen) == 1:
				want = "refuse_" + chosen[0] + ".go"
			}
			target := build.Context{GOOS: goos, GOARCH: "amd64", Compiler: "gc", BuildTags: tags(chosen...)}
			found, err := target.ImportDir(".", 0)
			require.NoError(t, err)
			assert.ElementsMatch(t, []string{"default.go", want}, found.GoFiles, "on %s with %v", goos, chosen)
		}
	}
}

func TestOnlyTheChosenTransportIsLinked(t *testing.T) {
	check := func(want string, chosen ...string) {
		output, err := goTool(t, "list", chosen, "-deps", ".")
		require.NoError(t, err, output)
		linked := strings.Fields(output)
		for _, name := range names {
			assert.Equal(t, name == want, slices.Contains(linked, parent+name), "whether %v links %s", chosen, name)
		}
		assert.Equal(t, want == "gnet", strings.Contains(output, "github.com/panjf2000/"), "whether %v links gnet's own modules", chosen)
		assert.NotContains(t, linked, "testing")
	}
	check(available(runtime.GOOS)[0])
	for _, name := range available(runtime.GOOS) {
		check(name, name)
	}
}

func TestAWrongChoiceFailsTheBuildInOneLine(t *testing.T) {
	check := func(message string, chosen ...string) {
		output, err := goTool(t, "build", chosen, ".")
		require.Error(t, err)
		assert.Contains(t, output, message)
		assert.Equal(t, 1, strings.Count(output, ".go:"), output)
	}
	check("gyre: give only one of the tags gyre_epoll, gyre_kqueue, gyre_oio, gyre_gnet and gyre_uring", "oio", "gnet")
	for _, name := range names {
		if !slices.Contains(available(runtime.GOOS), name) {
			check("gyre: the tag gyre_"+name+" needs ", name)
		}
	}
}

func TestGnetRefusesPollOpt(t *testing.T) {
	output, err := goTool(t, "build", nil, "-tags=poll_opt", "./gnet")
	require.Error(t, err)
	assert.Contains(t, output, "gyre: the gnet transport cannot be built with gnet's tag poll_opt")
}
