// This file owns the messages that the codecs read and write.

package http1

// A RequestHead starts a request. A handler may keep one that a codec has given it.
type RequestHead struct {
	// Method and Target are the first two words of the request line.
	Method, Target string
	// Version is "HTTP/1.1" or "HTTP/1.0". When sending, empty means "HTTP/1.1".
	Version string
	// Header holds the fields, Host among them.
	Header Header
	// ContentLength is the size of the body, or -1 if it is chunked.
	ContentLength int64

	_ struct{} // literals must name their fields, so that more can be added
}

// A ResponseHead starts a response. A handler may keep one that a codec has given it.
type ResponseHead struct {
	// Status is the status code, and Reason its phrase. When sending, an empty Reason
	// means the status's usual phrase.
	Status int
	Reason string
	// Version is "HTTP/1.1" or "HTTP/1.0". It is ignored when sending.
	Version string
	// Header holds the fields.
	Header Header
	// ContentLength is the size of the body, or -1 if that is not known. In an answer
	// to HEAD it is the size that the body would have had.
	ContentLength int64

	_ struct{} // literals must name their fields, so that more can be added
}

// An End ends a request or a final response, whether or not it had a body.
type End struct {
	// Trailer holds the fields that follow a chunked body.
	Trailer Header

	_ struct{} // literals must name their fields, so that more can be added
}

// Size tells a queue about how many bytes the message holds.
func (h *RequestHead) Size() int { return len(h.Target) + len(h.Header.text) }

// Size tells a queue about how many bytes the message holds.
func (h *ResponseHead) Size() int { return len(h.Reason) + len(h.Header.text) }

// Size tells a queue about how many bytes the message holds.
func (e *End) Size() int { return len(e.Trailer.text) }
