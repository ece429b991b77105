package http2

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEachControlCharacterIsFoundWhereverItIs(t *testing.T) {
	for c := range 256 {
		for _, around := range []string{"abcdefghijklmnopqrs", "~~~~~~~~~~~~~~~~~~~", "a\tb \xff\x80defghijklmnop"} {
			for at := range len(around) {
				text := []byte(around)
				text[at] = byte(c)
				require.Equal(t, c < ' ' && c != '\t' || c == 0x7f, hasControl(text), "%q", text)
			}
		}
	}
}
