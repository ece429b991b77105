package weburl

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestParseGivesThePartsOfARequest(t *testing.T) {
	for text, want := range map[string]Destination{
		"ws://a.test":                       {Server: Server{Address: "a.test:80"}, Host: "a.test", Target: "/"},
		" WSS://A.test/x?q=a b#part\n":      {Server: Server{Address: "a.test:443", Secure: true}, Host: "A.test", Target: "/x?q=a%20b"},
		"https://a.test:8/a@b":              {Server: Server{Address: "a.test:8", Secure: true}, Host: "a.test:8", Target: "/a@b"},
		"http://[fe80::1%25lo]:8":           {Server: Server{Address: "[fe80::1%lo]:8"}, Host: "[fe80::1]:8", Target: "/"},
		"ws://me:a%2Fb@a.test":              {Server: Server{Address: "a.test:80"}, Host: "a.test", Target: "/", Authorization: "Basic bWU6YS9i"},
		"ws://a.test:8?é=%":                 {Server: Server{Address: "a.test:8"}, Host: "a.test:8", Target: "/?%C3%A9=%"},
		"ws://Bücher.test:8/a%2Fé|100%?a|b": {Server: Server{Address: "xn--bcher-kva.test:8"}, Host: "xn--bcher-kva.test:8", Target: "/a%2F%C3%A9%7C100%25?a|b"},
	} {
		got, err := Parse(text, "ws")
		assert.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
}

func TestAnErrorNamesItsCauseButNoPassword(t *testing.T) {
	const noHost = "must start with http:// or https:// and name a host"
	for text, want := range map[string]string{
		"":                               noHost,
		"http":                           noHost,
		"me:secret@a.test":               noHost,
		"ws://me:secret@a.test":          noHost,
		"http://me:secret@/path":         noHost,
		"http://me:secret@a.test:port":   `invalid port ":port"`,
		"http://me:secret/1@a.test":      "escape the special characters",
		"http://me:secret/@1%@a.test":    "escape the special characters",
		"http://me:secret/1@a.test:port": `invalid port ":port"`,
		"http://me:secret@é_.test":       "international name",
		"http://me:secret@a.test/a\r\nb": "control character",
	} {
		_, err := Parse(text, "http")
		if assert.ErrorContains(t, err, want, text) {
			assert.NotContains(t, err.Error(), "secret")
		}
	}
}
