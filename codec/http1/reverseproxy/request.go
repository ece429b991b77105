// This file owns what an intermediary changes in a request (RFC 9110, section 7.6).

package reverseproxy

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
)

// A peer is what the proxy knows of a client's connection.
type peer struct {
	address string // empty on a Unix socket
	scheme  string
	// distrusts picks the fields that are not believed. It is nil for a trusted peer.
	distrusts func(name []byte) bool
}

func (p *proxy) peerOf(ch *core.Channel) *peer {
	if known, ok := p.peers.Get(ch); ok {
		return known
	}
	from := &peer{scheme: "http", distrusts: isForwardingField}
	if _, secured := handler.TLSState(ch); secured {
		from.scheme = "https"
	}
	if remote := ch.RemoteAddr(); remote != nil {
		if endpoint, err := netip.ParseAddrPort(remote.String()); err == nil {
			ip := endpoint.Addr().Unmap().WithZone("")
			from.address = ip.String()
			if slices.ContainsFunc(p.trusted, func(network netip.Prefix) bool { return network.Contains(ip) }) {
				from.distrusts = nil
			}
		}
	}
	p.peers.Set(ch, from)
	return from
}

// isForwardingField reports whether a field claims to say where a request came from. An
// underscore counts as a hyphen, since servers in the manner of CGI confuse the two.
func isForwardingField(name []byte) bool {
	if first := name[0] | 0x20; first != 'x' && first != 'f' {
		return false
	}
	var plain [len("x-forwarded")]byte
	for i, b := range name[:min(len(name), len(plain))] {
		plain[i] = b | 0x20
		if b == '_' {
			plain[i] = '-'
		}
	}
	start := string(plain[:min(len(name), len(plain))])
	return start == "x-forwarded" || start == "forwarded" || start == "x-real-ip"
}

// prepare makes the head fit to be forwarded. It reports false if it has answered the request.
func (t *transit) prepare(from *peer) bool {
	r, head := t.Request, t.Head
	if strings.ContainsAny(head.Target, ".%") && hasDotSegment(r.Path()) { // the first test spares most requests a copy
		_ = t.Writer.RespondText(400, "This gateway forwards no path that has a . or .. segment.\n")
		return false
	}
	if !t.countHop() || r.Upgrading() && !t.askForUpgrade() {
		return false
	}
	if head.Target[0] != '/' || !head.Header.Has("Host") {
		head.Target = originForm(head.Target)
		head.Header.Del("Host")
		if host := r.Host(); host != "" {
			head.Header.Add("Host", host)
		}
	}
	t.addOrigin(from)
	head.Header.Add("Via", via(r.Version()))
	if r.Header().HasToken("TE", "trailers") { // gRPC insists on it
		head.Header.Add("TE", "trailers")
		head.Header.Add("Connection", "TE")
	}
	return true
}

// hasDotSegment reports whether a backend could resolve a decoded path to one that the route
// function has not seen. Some take a backslash for a slash, or ignore what follows a semicolon.
func hasDotSegment(path string) bool {
	for segment := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' || r == '\\' }) {
		if name, _, _ := strings.Cut(segment, ";"); name == "." || name == ".." {
			return true
		}
	}
	return false
}

// isStreamOfCalls reports whether a request's body is one of gRPC or Connect, which may be quiet for hours.
func isStreamOfCalls(head *http1.RequestHead) bool {
	return head.ContentLength < 0 && (hasType(&head.Header, "application/grpc") || hasType(&head.Header, "application/connect+"))
}

// countHop applies Max-Forwards. It reports false if the proxy has answered as the last recipient.
func (t *transit) countHop() bool {
	head := t.Head
	if head.Method != "OPTIONS" && head.Method != "TRACE" {
		return true
	}
	switch hops, err := strconv.ParseUint(head.Header.Get("Max-Forwards"), 10, 64); {
	case err != nil:
	case hops > 0:
		head.Header.Set("Max-Forwards", strconv.FormatUint(hops-1, 10))
	case head.Method == "OPTIONS":
		_ = t.Writer.Respond(200, nil)
		return false
	default:
		_ = t.Writer.RespondText(501, "This gateway does not reflect requests.\n")
		return false
	}
	return true
}

// originForm returns the path and query of a target that may be a whole URL.
func originForm(target string) string {
	if target[0] == '/' || target == "*" {
		return target
	}
	_, rest, _ := strings.Cut(target, "://")
	switch end := strings.IndexAny(rest, "/?"); {
	case end < 0:
		return "/"
	case rest[end] == '?':
		return "/" + rest[end:]
	default:
		return rest[end:]
	}
}

// addOrigin says where the request came from. It keeps what a trusted proxy has said of that.
func (t *transit) addOrigin(from *peer) {
	header, trusted := &t.Head.Header, from.distrusts == nil
	if trusted {
		header.Set("X-Forwarded-For", strings.Join(append(header.Values("X-Forwarded-For"), from.address), ", "))
	} else if from.address != "" {
		header.Add("X-Forwarded-For", from.address)
	}
	if host := t.Request.Host(); host != "" && (!trusted || !header.Has("X-Forwarded-Host")) {
		header.Add("X-Forwarded-Host", host)
	}
	if !trusted || !header.Has("X-Forwarded-Proto") {
		header.Add("X-Forwarded-Proto", from.scheme)
	}
}

// via returns the proxy's entry in Via, for a message that came in that version.
func via(version string) string {
	switch version {
	case "HTTP/1.1":
		return "1.1 gyre"
	case "HTTP/1.0":
		return "1.0 gyre"
	}
	return "2 gyre"
}

// hasType reports whether a message's Content-Type starts with prefix.
func hasType(header *http1.Header, prefix string) bool {
	value := header.Get("Content-Type")
	return len(value) >= len(prefix) && strings.EqualFold(value[:len(prefix)], prefix)
}
