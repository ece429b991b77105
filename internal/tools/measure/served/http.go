package served

// The HTTP programs answer GET / with "Hello, World!", as examples/web does.
const (
	HTTP        Program = "http"         // in the library's own way
	HTTPHandler Program = "http-handler" // from an http.Handler
)
