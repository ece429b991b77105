package served

// The HTTP programs answer GET / with "Hello, World!" and GET /big with [BigBody] bytes, as
// examples/web does. They speak HTTP/2 where the library can, and TLS if the Spec has a certificate.
const (
	HTTP        Program = "http"         // in the library's own way
	HTTPHandler Program = "http-handler" // from an http.Handler
)

// The proxies pass what they receive to the Spec's backend.
const (
	Proxy   Program = "proxy"   // as a stream of bytes
	Gateway Program = "gateway" // as HTTP requests, on connections that are kept alive
)

// BigBody is the size of the answer to GET /big.
const BigBody = 1 << 20
