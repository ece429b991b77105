// Package weburl turns the URL that an HTTP or WebSocket client is given into the parts of
// a request. Its errors never quote the URL, since that may hold a password.
package weburl

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"unicode"

	"golang.org/x/net/idna"
)

// A Server is where a request goes.
type Server struct {
	Address string // the host and port to dial, or the path of a Unix socket
	Unix    bool
	Secure  bool // the connection needs TLS
	HTTP2   bool // the server is known to speak HTTP/2 in cleartext
}

// A Destination is where a request goes, and what the request says of that.
type Destination struct {
	Server
	Host          string // the value of the Host field
	Target        string // the path and query
	Authorization string // the value of that field, or empty if the URL names no user
}

// Parse reads a URL whose scheme is the given one, such as "ws", or "http". Either may be
// followed by an "s", for TLS. If the given one is "http", the URL's may also be "h2c".
func Parse(text, scheme string) (d Destination, err error) {
	given, rest, _ := strings.Cut(strings.TrimSpace(text), "://")
	given = strings.ToLower(given)
	d.Secure, d.HTTP2 = given == "https" || given == scheme+"s", given == "h2c" && scheme == "http"
	if given != scheme && given != "http" && !d.Secure && !d.HTTP2 {
		return Destination{}, errNoHost(scheme)
	}
	end := 0
	for end < len(rest) && rest[end] != '/' && rest[end] != '?' && rest[end] != '#' {
		end++
	}
	if isPlainAddress(rest[:end]) {
		d.Address, d.Host = rest[:end], rest[:end]
	} else if err := d.readAuthority(rest, end, scheme); err != nil {
		return Destination{}, err
	}
	target, _, _ := strings.Cut(rest[end:], "#")
	d.Target, err = escapeTarget(target)
	if err != nil {
		return Destination{}, err
	}
	return d, nil
}

// isPlainAddress reports whether authority is a host and port that need no parsing, as those
// of most calls between services are.
func isPlainAddress(authority string) bool {
	host, port, _ := strings.Cut(authority, ":")
	for _, b := range []byte(host) {
		if b-'a' > 'z'-'a' && b-'0' > 9 && b != '.' && b != '-' {
			return false
		}
	}
	for _, b := range []byte(port) {
		if b-'0' > 9 {
			return false
		}
	}
	return host != "" && port != ""
}

// readAuthority reads the user, host and port, which are the first end bytes of rest.
func (d *Destination) readAuthority(rest string, end int, scheme string) error {
	u, err := url.Parse("http://" + rest[:end])
	switch {
	case err != nil:
		return fmt.Errorf("the URL is not like %s://user:password@host:port/path: %w", scheme, causeWithoutPassword(rest))
	case u.Hostname() == "":
		return errNoHost(scheme)
	}
	name, host := u.Hostname(), u.Host
	if strings.ContainsFunc(name, func(r rune) bool { return r > unicode.MaxASCII }) {
		name, err = idna.Lookup.ToASCII(name)
		if err != nil {
			return fmt.Errorf("the host is not a valid international name: %w", err)
		}
		host = strings.Replace(host, u.Hostname(), name, 1)
	}
	port := "80"
	if d.Secure {
		port = "443"
	}
	d.Address, d.Host = net.JoinHostPort(strings.ToLower(name), cmp.Or(u.Port(), port)), WithoutZone(host)
	if u.User != nil {
		password, _ := u.User.Password()
		d.Authorization = "Basic " + base64.StdEncoding.EncodeToString([]byte(u.User.Username()+":"+password))
	}
	return nil
}

// escapeTarget escapes the bytes that a request line cannot carry. It leaves the escapes that
// are there, since "%2F" and "/" mean different things.
func escapeTarget(target string) (string, error) {
	if !strings.HasPrefix(target, "/") {
		target = "/" + target
	}
	var escaped []byte
	copied, inPath := 0, true
	for i, b := range []byte(target) {
		needsEscape := b == ' ' || b > unicode.MaxASCII
		switch b {
		case '?':
			inPath = false
		case '"', '<', '>', '\\', '^', '`', '{', '|', '}':
			needsEscape = inPath
		case '%':
			_, invalid := url.PathUnescape(target[i:min(i+3, len(target))])
			needsEscape = inPath && invalid != nil
		}
		if b < ' ' || b == unicode.MaxASCII {
			return "", errors.New("the URL has a control character")
		}
		if needsEscape {
			escaped = fmt.Appendf(escaped, "%s%%%02X", target[copied:i], b)
			copied = i + 1
		}
	}
	if escaped == nil {
		return target, nil
	}
	return string(escaped) + target[copied:], nil
}

func errNoHost(scheme string) error {
	return fmt.Errorf("the URL must start with %s:// or %[1]ss:// and name a host", scheme)
}

// causeWithoutPassword says what is wrong with a URL that did not parse, given its part
// behind the scheme. The parser's own error may quote a piece of a password, so this parses
// only what follows the last "@".
func causeWithoutPassword(rest string) error {
	if _, err := url.Parse("http://" + rest[strings.LastIndexByte(rest, '@')+1:]); err != nil {
		return errors.Unwrap(err)
	}
	return errors.New(`escape the special characters before its last "@"`)
}

// WithoutZone removes the zone from an IPv6 host, since a zone means nothing to a server.
func WithoutZone(host string) string {
	if zone, end := strings.IndexByte(host, '%'), strings.IndexByte(host, ']'); zone >= 0 && end > zone {
		return host[:zone] + host[end:]
	}
	return host
}
