package codec_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
)

func TestTheMaximumCanChangeBetweenParts(t *testing.T) {
	// Words alternate between a limit of 3 bytes and one of 8.
	limits := []int{3, 8}
	for name, afterTheWord := range map[string]bool{"before a word": false, "after a word": true} {
		t.Run(name, func(t *testing.T) {
			words := func() core.Handler {
				count := 0
				return codec.Decoder(limits[0], func(c *core.Context, in *codec.Input) error {
					if !afterTheWord {
						in.SetMax(limits[count%2])
					}
					if end := in.Index(" "); end >= 0 {
						c.FireBytes(in.Next(end + 1)[:end])
						count++
						if afterTheWord {
							in.SetMax(limits[count%2])
						}
					}
					return nil
				})
			}
			assert.Equal(t, []string{"ab", "1234567", "c", "1", tooLong}, decodeAll(t, words, "ab 1234567 c 1 abc "))
			assert.Equal(t, []string{"ab", tooLong}, decodeAll(t, words, "ab 12345678 "))
			assert.Equal(t, []string{"ab", truncated}, decodeAll(t, words, "ab 12345"))
		})
	}
}

func TestAFunctionCanHearACleanEOF(t *testing.T) {
	for want, failure := range map[string]error{"end": nil, "<early>": errors.New("early")} {
		pairs := func() core.Handler {
			return codec.Decoder(2, func(c *core.Context, in *codec.Input) error {
				in.CallAtEOF()
				switch {
				case len(in.Bytes()) > 0:
					if in.Need(2) {
						c.FireBytes(in.Next(2))
					}
				case failure != nil:
					return failure
				case in.AtEOF():
					c.FireBytes([]byte("end"))
				}
				return nil
			})
		}
		assert.Equal(t, []string{"ab", "cd", want}, decodeAll(t, pairs, "abcd"))
		assert.Equal(t, []string{"ab", truncated}, decodeAll(t, pairs, "abc"))
	}
}
