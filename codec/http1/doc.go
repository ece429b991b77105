// Package http1 speaks HTTP/1.1 and HTTP/1.0 on the loops, by RFC 9110 and 9112.
//
// A message is a head, which is its first line and header fields, then a body, and
// perhaps trailers.
//
// The package has two levels. [Server] and [Client] are safe with no options: they bound
// every size and wait, stream bodies with backpressure, and keep connections alive.
// [ServerCodec] and [ClientCodec] are pipeline handlers that turn bytes into
// messages and back, for programs that want to do the rest themselves.
//
// A message whose framing two parsers could disagree on is refused, and its
// connection closed. Text that a program puts in a field cannot become another field.
//
// The package links neither net/http nor HTTP/2. To run an http.Handler on its server, see
// package nethttp. Package http2 runs the same handlers over both versions.
package http1
