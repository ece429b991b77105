package websocket

// This file owns the check of which web pages may connect. A browser sends the
// user's cookies whichever page asks, so the server has to look at Origin.

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

type serverOption func(*Server) error

func (o serverOption) applyToServer(s *Server) error { return o(s) }

// WithOrigins lets pages of these origins connect too. By default a request must
// have no Origin, as from a program, or one that names the request's own Host.
//
//	"https://app.example.com"  that scheme, host and port
//	"localhost:5173"           that host and port, by http or https
//	"*.example.com"            any name under example.com, but not example.com
//	"localhost:*"              any port
//	"file://"                  any local file, such as the page of an Electron app
//	"*"                        any page; safe only if cookies prove nothing here
func WithOrigins(patterns ...string) ServerOption {
	patterns = slices.Clone(patterns)
	return serverOption(func(s *Server) error {
		for _, pattern := range patterns {
			allowed, ok := parsePattern(pattern)
			if !ok {
				return fmt.Errorf(`websocket: WithOrigins: %q is not an origin such as "https://example.com" or "*.example.com"`, pattern)
			}
			s.origins = append(s.origins, allowed)
		}
		return nil
	})
}

// An origin is that of a page, or a pattern of [WithOrigins], whose scheme may be empty.
type origin struct{ scheme, host, port string }

var (
	anyOrigin    = origin{host: "*"}
	fileOrigin   = origin{scheme: "file"}
	defaultPorts = map[string]string{"http": "80", "https": "443"}
)

func parseOrigin(text string) (o origin, ok bool) {
	text = strings.ToLower(text)
	if text == "file://" || text == "file:///" {
		return fileOrigin, true
	}
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || u.User != nil || u.Path != "" && u.Path != "/" || u.RawQuery != "" || u.Fragment != "" {
		return o, false
	}
	return origin{u.Scheme, u.Hostname(), u.Port()}, !strings.ContainsAny(u.Host, ", ")
}

func parsePattern(text string) (origin, bool) {
	text = strings.TrimSpace(text)
	if o, _ := parseOrigin(text); o == fileOrigin {
		return o, true
	}
	if !strings.Contains(text, "://") {
		text = "//" + text
	}
	text, anyPort := strings.CutSuffix(strings.TrimSuffix(text, "/"), ":*")
	o, ok := parseOrigin(text)
	if anyPort {
		o.port = "*"
	}
	// No page comes from a ws:// URL, and any page can make its origin "null".
	if o.scheme == "ws" || o.scheme == "wss" || o.host == "null" {
		return o, false
	}
	return o, ok && (o == anyOrigin || !strings.Contains(strings.TrimPrefix(o.host, "*."), "*"))
}

func (pattern origin) matches(page origin) bool {
	usualPort := defaultPorts[page.scheme]
	domain, wild := strings.CutPrefix(pattern.host, "*")
	return (pattern.scheme == page.scheme || pattern.scheme == "" && usualPort != "") &&
		(pattern.host == page.host || wild && strings.HasSuffix(page.host, domain)) &&
		(pattern.port == "*" || cmp.Or(pattern.port, usualPort) == cmp.Or(page.port, usualPort))
}

// allows reports whether a page may connect, given the request's Origin field and its host.
func (s *Server) allows(field, host string) bool {
	if slices.Contains(s.origins, anyOrigin) {
		return true
	}
	page, ok := parseOrigin(field)
	if !ok {
		return false
	}
	if own, ok := parseOrigin("//" + host); ok && own.host == page.host && own.matches(page) {
		return true
	}
	return slices.ContainsFunc(s.origins, func(pattern origin) bool { return pattern.matches(page) })
}
