package tokens

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTokensAreReusedAndStrangeOnesFindNothing(t *testing.T) {
	var table Table[string]
	first, second := table.Add("first"), table.Add("second")
	table.Remove(first)
	for _, token := range []int32{first, -1, second + 1} {
		assert.Empty(t, table.Get(token))
	}
	assert.Equal(t, []string{"second"}, slices.Collect(table.All()))
	assert.Equal(t, 1, table.Len())
	assert.Equal(t, first, table.Add("third"))
	assert.Equal(t, "third", table.Get(first))
}
