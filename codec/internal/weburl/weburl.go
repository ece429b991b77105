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
)

// A Destination is where a request goes, and what the request says of that.
type Destination struct {
	Address       string // the host and port to dial
	Secure        bool   // the connection needs TLS
	Host          string // the value of the Host field
	Target        string // the path and query
	Authorization string // the value of that field, or empty if the URL names no user
}

// Parse reads a URL whose scheme is the given one, such as "ws", or "http". Either may be
// followed by an "s", for TLS.
func Parse(text, scheme string) (Destination, error) {
	text = strings.TrimSpace(text)
	given, rest, _ := strings.Cut(text, "://")
	given = strings.ToLower(given)
	secure := given == scheme+"s" || given == "https"
	if !secure && given != scheme && given != "http" {
		return Destination{}, errNoHost(scheme)
	}
	u, err := url.Parse(text)
	switch {
	case err != nil:
		return Destination{}, fmt.Errorf("the URL is not like %s://user:password@host:port/path: %w", scheme, causeWithoutPassword(rest))
	case u.Hostname() == "":
		return Destination{}, errNoHost(scheme)
	case strings.ContainsFunc(u.Host, func(r rune) bool { return r > unicode.MaxASCII }):
		return Destination{}, fmt.Errorf("the host %q is not ASCII: give its Punycode form", u.Hostname())
	}
	port := "80"
	if secure {
		port = "443"
	}
	d := Destination{
		Address: net.JoinHostPort(strings.ToLower(u.Hostname()), cmp.Or(u.Port(), port)),
		Secure:  secure,
		Host:    WithoutZone(u.Host),
		Target:  strings.ReplaceAll(u.RequestURI(), " ", "%20"),
	}
	if u.User != nil {
		password, _ := u.User.Password()
		d.Authorization = "Basic " + base64.StdEncoding.EncodeToString([]byte(u.User.Username()+":"+password))
	}
	return d, nil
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
