package codec_test

import (
	"bytes"
	"testing"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

// BenchmarkLineEcho is the pipeline's own cost for a small frame, with no kernel.
func BenchmarkLineEcho(b *testing.B) {
	const frames = 512
	ch := looptest.NewLoop(b, core.WithScribbling(false)).NewChannel(func(ch *core.Channel) error {
		return ch.Pipeline().Add(codec.LineDecoder(1024), codec.LineEncoder("\n"),
			core.OnMessage(func(c *core.Context, line *core.Buffer) { c.Write(line) }))
	})
	read := bytes.Repeat([]byte("a line of thirty-two bytes here\n"), frames)
	for b.Loop() {
		ch.Feed(read)
		if len(ch.Output()) != len(read) {
			b.Fatal("the echo is not whole")
		}
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N*frames), "ns/frame")
}
