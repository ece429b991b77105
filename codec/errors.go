// This file owns the errors that decoders and encoders give.

package codec

import (
	"errors"
	"fmt"
	"io"
)

// Match these errors with [errors.Is].
var (
	// ErrFrameTooLong refuses a frame past a decoder's maximum, or one whose
	// length an encoder's field cannot hold.
	ErrFrameTooLong = errors.New("codec: frame too long")
	// ErrMalformed refuses a length that makes no sense, or a message that an
	// encoder cannot make one frame of.
	ErrMalformed = errors.New("codec: malformed frame")
	// ErrTruncated reports input that ends inside a frame. It also matches
	// [io.ErrUnexpectedEOF].
	ErrTruncated = fmt.Errorf("codec: truncated frame: %w", io.ErrUnexpectedEOF)
)

func errNotPositive(constructor, what string, size int) error {
	return fmt.Errorf("codec: %s: the %s must be at least 1 byte, not %d", constructor, what, size)
}

func errOverLimit(limit int) error {
	return fmt.Errorf("%w: the limit is %d bytes", ErrFrameTooLong, limit)
}
