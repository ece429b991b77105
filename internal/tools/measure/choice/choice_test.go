package choice

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNames(t *testing.T) {
	known := []string{"epoll", "oio", "oio-threaded"}
	var got []string
	for text, want := range map[string][]string{"EPOLL, oio": known[:2], " oio_threaded,": known[2:], "epoll oio": known[:2], "All": known} {
		require.NoError(t, Into(&got, known)(text))
		assert.Equal(t, want, got)
	}
	for _, text := range []string{"", "epol", "oio,kqueue"} {
		assert.ErrorContains(t, Into(&got, known)(text), "epoll, oio, oio-threaded")
	}
	assert.ErrorContains(t, OneInto(new(string), known)("epoll,oio"), "choose one")
}

func TestCounts(t *testing.T) {
	var got []int
	for text, want := range map[string][]int{
		"10k": {10_000}, "1,100,1000": {1, 100, 1000}, "1, 2.5K 1M": {1, 2500, 1_000_000},
		"10,000": {10_000}, "1,000, 1,000,000": {1000, 1_000_000}, "10_000": {10_000}, "1.1k": {1100},
	} {
		require.NoError(t, CountsInto(&got)(text))
		assert.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "0", "-1", "1.5", "k", "nan", "inf", "11M", "ten"} {
		assert.ErrorContains(t, CountsInto(&got)(text), "10k", text)
	}
	var one int
	require.NoError(t, CountInto(&one)("2,500"))
	assert.Equal(t, 2500, one)
	assert.Error(t, CountInto(&one)("1,2"))
}
