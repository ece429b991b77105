package conformance

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "rewrite the rules of docs/contract.md from the suite")

const (
	contractPage = "../docs/contract.md"
	// rulesMarker parts the page's prose from its rules.
	rulesMarker = "<!-- The rules below come from the suite: go test ./conformance -run TestContract -update -->\n"
)

func renderRules() string {
	var page strings.Builder
	for a, area := range contract() {
		fmt.Fprintf(&page, "\n## %d. %s\n\n| Rule | What holds | Cases |\n|---|---|---|\n", a+1, area.name)
		for r, rule := range area.rules {
			var cases []string
			for _, c := range rule.cases {
				cases = append(cases, "`"+c.name+"`")
			}
			fmt.Fprintf(&page, "| %s | %s | %s |\n", ruleNumber(a, r), rule.text, strings.Join(cases, ", "))
		}
	}
	return page.String()
}

// TestContractPageMatchesSuite fails for a rule or a case that is on one side
// only, whichever side that is.
func TestContractPageMatchesSuite(t *testing.T) {
	if _, err := os.Stat("contract_test.go"); errors.Is(err, fs.ErrNotExist) {
		t.Skip("the test binary is running away from its source")
	}
	page, err := os.ReadFile(contractPage)
	require.NoError(t, err)
	prose, rules, found := strings.Cut(strings.ReplaceAll(string(page), "\r\n", "\n"), rulesMarker)
	require.True(t, found, "the page has lost the line %q", rulesMarker)
	if *update {
		rules = renderRules()
		require.NoError(t, os.WriteFile(contractPage, []byte(prose+rulesMarker+rules), 0o644))
	}
	assert.Equal(t, renderRules(), rules, "docs/contract.md and the suite differ; -update rewrites the page")
}

func TestContractHasACaseForEveryRule(t *testing.T) {
	plain := regexp.MustCompile(`^[A-Z][A-Za-z0-9]*$`)
	seen := map[string]bool{}
	for a, area := range contract() {
		for r, rule := range area.rules {
			assert.NotEmpty(t, rule.cases, "rule %s", ruleNumber(a, r))
			for _, c := range rule.cases {
				name := area.name + "/" + c.name
				assert.Regexp(t, plain, c.name, "a name must need no quoting in -run")
				assert.False(t, seen[name], "two cases are named %s", name)
				seen[name] = true
			}
		}
	}
}
