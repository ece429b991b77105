// This file owns the compression of one body.

package middleware

import (
	"encoding/binary"
	"hash/crc32"
	"io"
	"sync"

	"github.com/klauspost/compress/flate"
)

// maxPending is how much is gathered from small writes before it is compressed.
const maxPending = 32 << 10

// gzipHeader is that of RFC 1952: deflate, with no name, time or system.
const gzipHeader = "\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"

type compressor struct {
	deflate *flate.Writer
	output  appender
}

var compressors = sync.Pool{New: func() any {
	deflate, _ := flate.NewWriter(nil, flate.DefaultCompression) // only a bad level fails
	return &compressor{deflate: deflate}
}}

type appender []byte

func (a *appender) Write(p []byte) (int, error) {
	*a = append(*a, p...)
	return len(p), nil
}

// A gzipWriter writes one gzip stream. A compressor takes about 1 MiB, which a gzip.Writer
// would hold for as long as a client cared to stay. This one borrows a compressor for each
// run of bytes. Flushed runs of deflate can follow each other, so only the framing is done here.
type gzipWriter struct {
	out       io.Writer
	pending   []byte
	sum, size uint32
	begun     bool
}

func (w *gzipWriter) Write(p []byte) (int, error) {
	if len(w.pending)+len(p) < maxPending {
		w.pending = append(w.pending, p...)
	} else if err := w.compress(p, false); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (w *gzipWriter) Flush() error {
	if len(w.pending) == 0 {
		return nil
	}
	return w.compress(nil, false)
}

func (w *gzipWriter) Close() error { return w.compress(nil, true) }

// compress sends what is pending, and then p.
func (w *gzipWriter) compress(p []byte, last bool) error {
	c := compressors.Get().(*compressor)
	defer compressors.Put(c)
	c.output = c.output[:0]
	if !w.begun {
		c.output, w.begun = append(c.output, gzipHeader...), true
	}
	// The compressor writes to memory, and so cannot fail.
	c.deflate.Reset(&c.output)
	for _, part := range [...][]byte{w.pending, p} {
		_, _ = c.deflate.Write(part)
		w.sum, w.size = crc32.Update(w.sum, crc32.IEEETable, part), w.size+uint32(len(part))
	}
	w.pending = nil
	if last {
		_ = c.deflate.Close()
		c.output = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(c.output, w.sum), w.size)
	} else {
		_ = c.deflate.Flush()
	}
	_, err := w.out.Write(c.output)
	return err
}
