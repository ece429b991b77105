// Package nethttp runs any [http.Handler] on the loops, over HTTP/1.1 and HTTP/2. A
// connection has goroutines only for its requests in flight.
//
// Handlers behave as under net/http, with these differences:
//
//   - The limits and timeouts are those of package http1, which has defaults for all of
//     them. [Configure] changes them for one request. When a body breaks one, the server
//     answers with its status, and reading fails with an [*http1.ProtocolError].
//   - A panic is answered 500 if nothing has been sent. So is a Transfer-Encoding other than
//     chunked or identity. Both go to the group's logger. A second WriteHeader is not logged.
//   - Requests that package http1 refuses, such as "GET *", do not reach the handler.
//   - A body can always be read while the answer is written, as after
//     [http.ResponseController.EnableFullDuplex].
//   - Where net/http's HTTP/2 is stricter than its HTTP/1.1, both versions follow the latter.
//     A deadline ends only a read or write that meets it, and undeclared trailers are kept.
//   - A client's FIN ends the context even if other input came before it.
//   - A write beyond the Content-Length fails, but does not cost the connection.
//   - Date is always sent, and an answer that asks for "identity" is sent in chunks.
//   - A CONNECT that is answered 2xx becomes a tunnel without framing, over HTTP/1.1 too.
//     One that is refused ends its HTTP/1.1 connection.
//   - A WebSocket request over HTTP/2 (RFC 8441) is shown as the upgrade of HTTP/1.1 that it
//     stands for, and can be hijacked, so the usual libraries accept it.
//   - HTTP/2 has no push, so the writer is not an [http.Pusher].
//   - A hijacked connection is a [*netconn.Conn], which has CloseWrite, and not a *net.TCPConn.
//     Shutting the group down waits for it to be closed. See [Draining].
package nethttp
