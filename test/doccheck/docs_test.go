package doccheck

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var repository = os.DirFS("../..")

// filesEnding returns the text of each file with a suffix, by its path.
func filesEnding(t *testing.T, suffix string) map[string]string {
	files := map[string]string{}
	require.NoError(t, fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == ".git" && entry.IsDir() {
			return fs.SkipDir
		}
		if err != nil || !strings.HasSuffix(name, suffix) {
			return err
		}
		text, err := fs.ReadFile(repository, name)
		files[name] = strings.ReplaceAll(string(text), "\r\n", "\n")
		return err
	}))
	require.NotEmpty(t, files)
	return files
}

func inCheckout(t *testing.T) {
	if _, err := fs.Stat(repository, "examples"); err != nil {
		t.Skip("a downloaded module lacks the examples that the manual quotes")
	}
}

// unindented drops indentation and blank lines.
func unindented(code string) string {
	var lines strings.Builder
	lines.WriteString("\n")
	for line := range strings.Lines(code) {
		if line = strings.TrimSpace(line); line != "" {
			lines.WriteString(line + "\n")
		}
	}
	return lines.String()
}

func TestGoInTheManualIsQuotedFromCodeThatCompiles(t *testing.T) {
	inCheckout(t)
	var sources []string
	for _, source := range filesEnding(t, ".go") {
		sources = append(sources, unindented(source))
	}
	all := strings.Join(sources, "\x00")
	block := regexp.MustCompile("(?s)```go\n(.*?)```")
	for page, text := range filesEnding(t, ".md") {
		for _, match := range block.FindAllStringSubmatch(text, -1) {
			assert.True(t, strings.Contains(all, unindented(match[1])), "%s has code that is in no Go file:\n%s", page, match[1])
		}
	}
}

func TestLinksInTheManualLeadSomewhere(t *testing.T) {
	inCheckout(t)
	code := regexp.MustCompile("(?s)```.*?```|`[^`\n]*`")
	link := regexp.MustCompile(`\]\(([^):#]+)(#[^)]*)?\)`)
	for page, text := range filesEnding(t, ".md") {
		for _, match := range link.FindAllStringSubmatch(code.ReplaceAllString(text, "code"), -1) {
			_, err := fs.Stat(repository, path.Join(path.Dir(page), match[1]))
			assert.NoError(t, err, "a link in %s", page)
		}
	}
}
