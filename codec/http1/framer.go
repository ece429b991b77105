// This file owns the framing of outbound bodies (RFC 9112, sections 6 and 7.1).

package http1

import (
	"strconv"

	"github.com/gyre/gyre/core"
)

type framing uint8

const (
	framingSized framing = iota
	framingChunked
	framingUntilClose
	framingOmitted // the body of an answer to HEAD is dropped
)

// A framer frames one outbound body. Its zero value allows only an empty body.
type framer struct {
	remaining int64
	framing   framing
	open      bool // a head has been written, and its message has not ended
}

var crlf = []byte("\r\n")

// frame accounts for size bytes of body. before is b with the framing that precedes
// those bytes, after is the framing that follows them, and send is false if they are to be
// left out.
func (f *framer) frame(b []byte, size int64) (before, after []byte, send bool, err error) {
	switch {
	case size == 0 || f.framing == framingOmitted: // an empty chunk would end the body
		return b, nil, false, nil
	case f.framing == framingChunked:
		return append(strconv.AppendInt(b, size, 16), crlf...), crlf, true, nil
	case f.framing == framingSized && size > f.remaining:
		return b, nil, false, errBodyTooLong(size - f.remaining)
	}
	f.remaining -= size
	return b, nil, true, nil
}

// end appends what ends the body. Only a chunked one can carry trailers.
func (f *framer) end(b []byte, trailer *Header) (_ []byte, err error) {
	switch {
	case f.framing == framingSized && f.remaining > 0:
		err = errBodyTooShort(f.remaining)
	case f.framing == framingChunked:
		b, _, err = appendFields(append(b, "0\r\n"...), trailer)
		b = append(b, crlf...)
	}
	f.open = f.open && err != nil
	return b, err
}

// writeFile writes a valid region as a piece of the body: its framing to c, and itself by write.
func (f *framer) writeFile(c *core.Context, region core.FileRegion, write func(any)) error {
	before, after, send, err := f.frame(nil, region.Length)
	switch {
	case send && after == nil:
		write(region)
	case send:
		c.WriteBytes(before)
		write(region)
		c.WriteBytes(after)
	}
	return err
}

// writeMessage is a codec's OnWrite for a piece of the body, or its End. It reports whether
// the message has ended. Any other type passes through unchanged.
func (f *framer) writeMessage(c *core.Context, msg any) (ended bool, err error) {
	switch msg.(type) {
	case *core.Buffer, core.FileRegion, *End:
		if !f.open {
			return false, invalid("a piece of body, or an End, was written with no head before it")
		}
	}
	switch m := msg.(type) {
	case *core.Buffer:
		before, after, send, err := f.frame(nil, int64(m.Len()))
		if send && after == nil {
			c.Write(msg)
		} else if send {
			c.WriteBytes(before, m.Bytes(), after)
		}
		return false, err
	case core.FileRegion:
		if err := m.Validate(); err != nil {
			return false, err
		}
		return false, f.writeFile(c, m, c.Write)
	case *End:
		last, err := f.end(nil, &m.Trailer)
		if err == nil && len(last) > 0 {
			c.WriteBytes(last)
		}
		return err == nil, err
	}
	c.Write(msg)
	return false, nil
}
