// Package http2 speaks HTTP/2 on the loops, by RFC 9113, 7541 and 8441.
//
// The package has three levels. [NewServer] and [NewClient] take the handlers, requests and
// options of package http1, speak both versions, and are safe with no options.
// [ServerMultiplexer] and [ClientMultiplexer] keep the state of a connection, and give a
// program each stream as a channel. [FrameDecoder] and [FrameEncoder] only turn bytes into
// frames and back.
//
// A peer may send on a stream only a window beyond what the program has taken, and a stream
// that stalls holds up no other. A fault in one stream resets that stream. A fault in the
// connection ends it with GOAWAY. Both are an [*Error].
//
// There is no push, and priorities are ignored: streams that have data take turns. The
// package does not link net/http.
package http2
