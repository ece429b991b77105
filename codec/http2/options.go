// This file owns the one option that only HTTP/2 has.

package http2

import (
	"fmt"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/internal/settings"
)

// WithMaxStreams limits the streams that one connection may have open at once. A server
// announces it, and refuses further ones in a way that lets clients send them again; its
// default is 250. A client also keeps to the server's limit; its default is 1,000.
func WithMaxStreams(count int) http1.Option {
	return func(s *settings.Settings) error {
		switch {
		case s.Role != settings.Server && s.Role != settings.Client:
			return fmt.Errorf("WithMaxStreams does not apply here: see its documentation")
		case count < 1 || count > 1<<30:
			return fmt.Errorf("WithMaxStreams: the limit must be between 1 and %d, not %d", 1<<30, count)
		}
		s.MaxStreams = count
		return nil
	}
}
