package http1

// These tests set the parser beside net/http's, on generated and on fuzzed input.
// Whatever this package accepts, net/http must read in the same way. Each case in
// which one accepts and the other does not must have a reason below.

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/http/httpguts"
	"pgregory.net/rapid"

	"github.com/gyre/gyre/codec/internal/settings"
)

// reading is what a parser made of the first message of some input.
type reading struct {
	method, target, host, path, query string
	status                            int
	fields, trailer                   http.Header
	body                              string
	size                              int
}

// spacedName reports whether a space may precede a colon. net/http keeps such a name apart
// from its plain spelling, so that the order of their values is lost.
func spacedName(input []byte) bool { return bytes.Contains(input, []byte(" :")) }

func normalized(h http.Header, spaced bool) http.Header {
	kept := http.Header{}
	for name, values := range h {
		// A response may have spaces in a name. We drop those at its end, or else the field.
		name = strings.TrimRight(name, " ")
		if strings.Contains(name, " ") {
			continue
		}
		name = http.CanonicalHeaderKey(name)
		// net/http takes these out of the map, or changes them.
		if !slices.Contains([]string{"Host", "Transfer-Encoding", "Content-Length", "Trailer", "Cache-Control", "Connection"}, name) {
			for _, value := range values {
				kept[name] = append(kept[name], strings.Join(strings.Fields(value), " ")) // the two unfold empty lines differently
			}
			if spaced {
				slices.Sort(kept[name])
			}
		}
	}
	return kept
}

func mapOf(h *Header, spaced bool) http.Header {
	fields := http.Header{}
	for name, value := range h.All() {
		fields.Add(name, value)
	}
	return normalized(fields, spaced)
}

// readOurs shows the parser step more bytes at a time.
func readOurs(input []byte, response bool, step int) (r reading, _ *ProtocolError) {
	limits, _ := settings.New[Option](settings.ClientCodec, nil)
	var ps parser
	var h *head
	var trailer Header
	for shown := 0; h == nil || ps.inBody(); {
		var n int
		var err *ProtocolError
		p, hadHead := input[r.size:shown], h != nil
		switch {
		case hadHead:
			var piece []byte
			n, piece, err = ps.readBody(p, &trailer, limits)
			r.body += string(piece)
		case response:
			parsed, done := &head{}, false
			n, done, err = ps.readResponse(p, parsed, terms{upgrade: true}, limits)
			if done {
				h = parsed
			}
		default:
			request, done := &head{}, false
			n, done, err = ps.readRequest(p, request, limits)
			if done {
				h = request
			}
		}
		r.size += n
		if err != nil {
			return reading{}, err
		}
		if n == 0 && shown == len(input) && ps.body == inBodyUntilClose {
			break
		} else if n == 0 && shown == len(input) {
			return reading{}, truncated()
		} else if n == 0 {
			shown = min(shown+step, len(input))
		}
	}
	r.status, r.fields, r.trailer = h.status, mapOf(&h.header, spacedName(input)), mapOf(&trailer, false)
	if !response {
		request := Request{head: *h}
		r.method, r.target, r.host, r.path, r.query = request.Method(), request.Target(), request.Host(), request.Path(), request.RawQuery()
	}
	return r, nil
}

// readTheirs adds the checks that net/http's server makes after ReadRequest.
func readTheirs(input []byte, response bool) (r reading, err error) {
	source := bytes.NewReader(input)
	buffered := bufio.NewReaderSize(source, 64<<10)
	var body io.Reader
	var trailer *http.Header
	if response {
		m, err := http.ReadResponse(buffered, nil)
		if err != nil {
			return r, err
		}
		r.status, r.fields, body, trailer = m.StatusCode, m.Header, m.Body, &m.Trailer
	} else {
		m, err := http.ReadRequest(buffered)
		if err != nil {
			return r, err
		}
		r = reading{method: m.Method, target: m.RequestURI, host: m.Host, path: m.URL.Path, query: m.URL.RawQuery, fields: m.Header}
		if r.path == "" && r.method != "CONNECT" {
			r.path = "/"
		}
		if m.ProtoMajor != 1 || !httpguts.ValidHostHeader(m.Host) && m.URL.Host == "" {
			return r, errors.New("the server would refuse this")
		}
		body, trailer = m.Body, &m.Trailer
	}
	content, err := io.ReadAll(body)
	r.fields, r.trailer, r.body = normalized(r.fields, spacedName(input)), normalized(*trailer, false), string(content)
	r.size = len(input) - source.Len() - buffered.Buffered()
	return r, err
}

// A difference explains a refusal by a part of its text, and by what the input must hold.
type difference struct{ refusal, input, why string }

var onlyWeRefuse = []difference{
	{"no Host field", ``, "net/http's server refuses it too, after ReadRequest"},
	{"Host field is invalid", `(?i)\nhost:`, "the server refuses it too; ReadRequest drops it behind an absolute target"},
	{"only expectation", `(?i)\nexpect:`, "the server answers 417 too"},
	{"name and a colon", `\n[ \t]`, "RFC 9112 5.2 lets a server refuse folding, which two parsers may unfold differently"},
	{"name and a colon", `\n[^:\n]* [^:\n]*:`, "ReadRequest lets a space into a name; the server refuses it, and so does our client in a field that frames the body"},
	{"both Transfer-Encoding and", ``, "RFC 9112 6.1 calls it a sign of smuggling; net/http drops the length"},
	{"HTTP/1.0 has no Transfer", ``, "RFC 9112 6.1 calls its framing faulty; net/http ignores the field"},
	{"Content-Length is not a number", `(?i)\ncontent-length:[ \t]*\r?\n`, "an empty length is no length; net/http skips some"},
	{"CONNECT", `^CONNECT `, "RFC 9110 9.3.6 demands a host and a port, and no content"},
	{"request line", `^CONNECT  `, "the same, for a CONNECT with no target"},
	{"only OPTIONS", ` \* `, "RFC 9112 3.2.4"},
	{"neither a path nor a URL", `^\S+ [^/]`, "an absolute target needs an ASCII host and no user (RFC 9110 4.2)"},
	{"valid extensions", `(?m)^[0-9a-fA-F]+[ \t;]`, "net/http does not look at extensions, and trims blanks after a size"},
	{"does not end with CRLF", `(^|[^\r])\n`, "a bare line feed in trailers has been used to smuggle requests"},
	{"status line", `^HTTP/\d\.\d( {2}| [-+0]|[^\n]*[\x00-\x08\x0b-\x1f\x7f])`, "net/http takes extra spaces, signs, a status under 100, and control bytes in a reason"},
	{"only versions", `^HTTP/[^1]`, "net/http's client reads any version as 1.1"},
	{"over the limit", `(?s)^.{1000}|(?i:content-length):[ \t]*\d{19}|.(\n.*){256}`, "ReadRequest has no limits"},
}

var onlyTheyRefuse = []difference{
	{"malformed HTTP", `^\r?\n`, "RFC 9112 2.2 asks for empty lines before a head to be skipped; net/http does so only after a POST"},
	{"multiple Content-Length", `(?i)content-length:[ \t\r\n]*0`, "lengths that agree as numbers agree"},
	{"invalid byte in chunk length", `(?m)^[0-9a-fA-F]+[ \t]+;`, "RFC 9112 7.1.1 allows blanks before an extension"},
	{"chunk length too large", `(?m)^[0-9a-fA-F]+[ \t]+;`, "the same"},
	{"", `(?is)^HTTP/1\.\d +(1..|[23]04).*\n(content-length|transfer-encoding):`, "a response that has no body needs no sound framing"},
	{"bad trailer key", `(?i)\ntrailer:`, "trailers are kept apart, so what they are declared to be is harmless"},
}

func explained(differences []difference, err error, input []byte) bool {
	latin := make([]rune, len(input)) // so that patterns see bytes
	for i, b := range input {
		latin[i] = rune(b)
	}
	return slices.ContainsFunc(differences, func(d difference) bool {
		return strings.Contains(err.Error(), d.refusal) && regexp.MustCompile(d.input).MatchString(string(latin))
	})
}

// compareParsers reports whether both accepted the input.
func compareParsers(t require.TestingT, input []byte, response bool, step int) bool {
	ours, refusal := readOurs(input, response, len(input))
	piecemeal, piecemealRefusal := readOurs(input, response, step)
	require.Equal(t, refusal, piecemealRefusal, "%q", input)
	require.Equal(t, ours, piecemeal, "%q", input)

	theirs, err := readTheirs(input, response)
	switch {
	case refusal == nil && err == nil:
		if strings.Contains(ours.host, "%") { // net/http decodes the escapes of a target's host
			theirs.host = ours.host
		}
		require.Equal(t, theirs, ours, "%q", input)
	case refusal == nil:
		require.True(t, explained(onlyTheyRefuse, err, input), "only net/http refuses %q: %v", input, err)
	case err == nil:
		require.True(t, explained(onlyWeRefuse, refusal, input), "only we refuse %q: %v", input, refusal)
	}
	return refusal == nil && err == nil
}

// message draws a message that is good, or has a few bytes changed.
func message(t *rapid.T, firstLines []string) []byte {
	pick := func(label string, from ...string) string { return rapid.SampledFrom(from).Draw(t, label) }
	text := pick("first line", firstLines...) + "\r\n"
	for range rapid.IntRange(0, 3).Draw(t, "fields") {
		text += pick("field", "A: b", "a:c ", "Long-Name:\t0123456789\x80abcdef", "Connection: close", "B:", "Expect: 100-continue", "Trailer: T") + "\r\n"
	}
	text += pick("framing", "\r\n", "Content-Length: 3\r\n\r\nabc", "content-length:0\r\nContent-Length: 0\r\n\r\n",
		"Transfer-Encoding: chunked\r\n\r\n3\r\nabc\r\nA;x=\"y\"\r\n0123456789\r\n0\r\nT: u\r\n\r\n",
		"Transfer-Encoding: chunked\r\nContent-Length: 5\r\n\r\n0\r\n\r\n") + "GET"
	for range rapid.IntRange(0, 2).Draw(t, "changes") {
		at := rapid.IntRange(0, len(text)-1).Draw(t, "at")
		text = text[:at] + pick("insert", "", " ", "\t", "\r", "\n", "\r\n", "\x00", "\x7f", "\xff", ":", ";", ",", "%", "0", "-", "\"") + text[at+rapid.IntRange(0, 1).Draw(t, "cut"):]
	}
	return []byte(text)
}

var (
	requestLines = []string{
		"GET / HTTP/1.1\r\nHost: h", "POST /a%20b?c=d HTTP/1.1\r\nhost: [::1]:80", "PUT http://x/y HTTP/1.1\r\nHost: h",
		"OPTIONS * HTTP/1.1\r\nHost: h", "CONNECT h:1 HTTP/1.1", "GET / HTTP/1.0",
	}
	statusLines = []string{"HTTP/1.1 200 OK", "HTTP/1.0 404 Not Found", "HTTP/1.1 204", "HTTP/1.1 304 x", "HTTP/1.1 100 Continue"}
)

func TestParsersAgreeWithNetHTTP(t *testing.T) {
	for response, firstLines := range map[bool][]string{false: requestLines, true: statusLines} {
		messages := rapid.Custom(func(t *rapid.T) []byte { return message(t, firstLines) })
		accepted := 0
		const cases = 2000
		for seed := range cases {
			if compareParsers(t, messages.Example(seed), response, 1+seed%7) {
				accepted++
			}
		}
		require.InDelta(t, cases/2, accepted, cases/3, "the cases should fall on both sides")
	}
}

func fuzzParser(f *testing.F, response bool, firstLines []string) {
	messages := rapid.Custom(func(t *rapid.T) []byte { return message(t, firstLines) })
	for seed := range 40 {
		f.Add(messages.Example(seed), uint8(seed))
	}
	f.Fuzz(func(t *testing.T, input []byte, step uint8) {
		if len(input) < 4000 { // net/http's limit on a chunk's line is its buffer's size
			compareParsers(t, input, response, 1+int(step))
		}
	})
}

func FuzzRequests(f *testing.F)  { fuzzParser(f, false, requestLines) }
func FuzzResponses(f *testing.F) { fuzzParser(f, true, statusLines) }

func TestStatusTextsAreThoseOfNetHTTP(t *testing.T) {
	for status := range 1000 {
		require.Equal(t, http.StatusText(status), statusTexts[status], status)
	}
}

func TestScansByTheWordFindEachByteAtEachPlace(t *testing.T) {
	for _, filler := range []byte{' ', '\t', '~', 'a', 'Z', '-', '0', 0x80, 0xff} {
		for b := range 256 {
			for at := range 19 {
				p := bytes.Repeat([]byte{filler}, 19)
				p[at] = byte(b)
				control := slices.IndexFunc(append(p, 0), isControl)
				unusual := slices.IndexFunc(append(p[:8:8], 0), func(b byte) bool { return b != '-' && lower(b)-'a' >= 26 })
				if indexControl(p, 0) != control || firstMarked(markUnusual(wordAt(p, 0))) != unusual {
					t.Fatalf("a scan of %q stops in the wrong place", p)
				}
			}
		}
	}
}
