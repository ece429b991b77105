package websocket

import (
	"bytes"
	"fmt"
	"reflect"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/handler"
)

func TestAnIdleCodecIsSmall(t *testing.T) {
	assert.LessOrEqual(t, reflect.TypeFor[frameCodec]().Size(), uintptr(80))
}

func TestMaskKeepsItsPlaceAcrossParts(t *testing.T) {
	want := bytes.Repeat([]byte{1, 2, 3, 4}, 2500)
	for _, cut := range []int{0, 1, 2, 3, 7, 8, 31, 33, 4095, 4096, 4097, 5003, len(want)} {
		p := make([]byte, len(want))
		mask(p[cut:], mask(p[:cut], 0x04030201))
		require.True(t, bytes.Equal(want, p), "cut at %d", cut)
	}
}

func BenchmarkMask(b *testing.B) {
	for _, size := range []int{64, 512, 4000, 16 << 10} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			p := make([]byte, 8+size)[8:]
			b.SetBytes(int64(size))
			for b.Loop() {
				mask(p, 0x04030201)
			}
		})
	}
}

// canBeText reports whether some ending would make p valid.
func canBeText(p []byte) bool {
	for _, ending := range []string{"", "\x80", "\x80\x80", "\xa0\x80", "\x80\x80\x80", "\x90\x80\x80"} {
		if utf8.ValidString(string(p) + ending) {
			return true
		}
	}
	return false
}

func FuzzTextChecker(f *testing.F) {
	for _, seed := range []string{"", "κόσμε🌀", "a\xf4\x90", "\xed\xa0", "\xc0", "\xe0\x9f", "ab\xf0\x9f\x8c", "\x80\x80\x80\x80", "\xe2\x82a"} {
		for step := range uint8(4) {
			f.Add([]byte(seed), step)
		}
	}
	f.Fuzz(func(t *testing.T, text []byte, step uint8) {
		var checker textChecker
		for at := 0; at < len(text); {
			next := min(at+1+int(step), len(text))
			valid := checker.check(text[at:next], false)
			require.Equal(t, canBeText(text[:next]), valid, "after %q", text[:next])
			at = next
			if !valid {
				return
			}
		}
		assert.Equal(t, utf8.Valid(text), checker.check(nil, true))
	})
}

var offers = map[string]string{ // and their answers, with context takeover allowed
	"permessage-deflate":                                                         "permessage-deflate",
	"Permessage-Deflate ; client_max_window_bits":                                "permessage-deflate",
	"permessage-deflate; client_max_window_bits=10":                              "permessage-deflate; client_max_window_bits=10",
	`permessage-deflate; server_max_window_bits="8"`:                             "permessage-deflate; server_max_window_bits=8",
	"permessage-deflate; server_no_context_takeover":                             "permessage-deflate; server_no_context_takeover",
	"permessage-deflate;client_no_context_takeover":                              "permessage-deflate; client_no_context_takeover",
	"other, permessage-deflate; x, permessage-deflate":                           "permessage-deflate",
	`other; x="\", permessage-deflate, "`:                                        "",
	"permessage-deflate; server_max_window_bits":                                 "",
	"permessage-deflate; server_max_window_bits=7":                               "",
	"permessage-deflate; server_max_window_bits=09":                              "",
	"permessage-deflate; client_max_window_bits=16":                              "",
	"permessage-deflate; client_no_context_takeover=1":                           "",
	"permessage-deflate; server_no_context_takeover; server_no_context_takeover": "",
	"permessage-deflate; other_no_context_takeover":                              "",
	"permessage-deflate; client_max_window_bits; client_max_window_bits":         "",
	"": "",
}

func TestOffersAreAnswered(t *testing.T) {
	for offer, want := range offers {
		terms, agreed := answerOffers(offer, true)
		if assert.Equal(t, want != "", agreed, offer) && agreed {
			assert.Equal(t, want, terms.String(), offer)
			terms, _ = answerOffers(offer, false)
			assert.True(t, terms.server.noTakeover && terms.client.noTakeover, offer)
		}
	}
}

func FuzzOffers(f *testing.F) {
	for offer := range offers {
		f.Add(offer, true)
	}
	f.Fuzz(func(t *testing.T, offer string, takeover bool) {
		_, _, _ = parseAgreement(offer)
		if terms, agreed := answerOffers(offer, takeover); agreed {
			understood, _, err := parseAgreement(terms.String())
			require.NoError(t, err)
			assert.Equal(t, terms, understood)
		}
	})
}

func TestURLsBecomeAddresses(t *testing.T) {
	secure, err := handler.NewTLS(nil)
	require.NoError(t, err)
	for url, want := range map[string]string{
		"ws://a.test": "a.test:80 false", "http://a.test": "a.test:80 false", "ws://[::1]:443": "[::1]:443 false",
		"wss://a.test": "a.test:443 true", "https://a.test": "a.test:443 true", " wss://a.test:80 ": "a.test:80 true",
	} {
		d, err := newDialing(url, []DialOption{WithTLS(secure)})
		require.NoError(t, err)
		assert.Equal(t, want, fmt.Sprint(d.address, " ", d.secure != nil), url)
	}
}

func TestOrigins(t *testing.T) {
	for _, c := range []struct {
		pattern, host    string
		allowed, refused []string
	}{
		{"", "Example.com", []string{"https://example.com", "http://EXAMPLE.com:80", "https://example.com:443"},
			[]string{"", "null", "example.com", "https://example.com:8443", "https://a.example.com", "https://example.com.evil.test",
				"https://example.com@evil.test", "https://evil.test@example.com", "ftp://example.com", "https://example.com,https://evil.test"}},
		{"", "[::1]:7006", []string{"http://[::1]:7006"}, []string{"http://[::1]", "http://[::1]:7007"}},
		{"", "*.test", nil, []string{"http://evil.test"}},
		{" HTTPS://app.test/ ", "own.test", []string{"https://app.test", "https://own.test"}, []string{"http://app.test", "https://app.test:1"}},
		{"localhost:5173", "own.test", []string{"http://localhost:5173"}, []string{"http://localhost"}},
		{"localhost:*", "own.test", []string{"http://localhost:5173", "https://localhost"}, []string{"http://localhost.test"}},
		{"*.app.test", "own.test", []string{"https://a.app.test", "http://a.b.app.test"}, []string{"https://app.test", "https://evilapp.test"}},
		{"chrome-extension://abc", "own.test", []string{"chrome-extension://abc"}, []string{"https://abc"}},
		{"file://", "own.test", []string{"file://"}, []string{"null", "", "file://evil.test", "https://"}},
		{"*.app.test", "own.test", nil, []string{"file://"}},
		{"*", "own.test", []string{"null", "https://any.test:1"}, nil},
	} {
		s := new(Server)
		if c.pattern != "" {
			require.NoError(t, WithOrigins(c.pattern).applyToServer(s))
		}
		for _, page := range c.allowed {
			assert.True(t, s.allows(page, c.host), "%q with %q", page, c.pattern)
		}
		for _, page := range c.refused {
			assert.False(t, s.allows(page, c.host), "%q with %q", page, c.pattern)
		}
	}
}

func TestACodecFitsACacheLine(t *testing.T) {
	assert.LessOrEqual(t, int(reflect.TypeFor[frameCodec]().Size()), 64)
}
