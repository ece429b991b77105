package conformance

import (
	"io"
	"net"
	"os"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

func fileRules() []rule {
	return []rule{
		must("A `FileRegion` arrives intact and in order with other writes, and leaves the file's offset alone.",
			by("InOrder", fileInOrder), by("Unix", fileOverUnix).needing(core.CapOSSockets)),
		must("A region that does not lie within its file fails alone.",
			by("OutOfRange", fileOutOfRange)),
		must("A file that shrinks while it is sent aborts the channel with `io.ErrUnexpectedEOF`, so a stream never has a hole.",
			by("Shrinks", fileShrinks)),
		must("A region waits for a slow peer with the loop asleep, and fails if the channel is aborted.",
			by("Blocked", fileBlocked)),
	}
}

func (x *trial) file(content []byte) *os.File {
	path := x.tempPath()
	require.NoError(x, os.WriteFile(path, content, 0o600))
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	require.NoError(x, err)
	x.closeAtEnd(file)
	return file
}

func (x *trial) checkFileInOrder(near *probe, far *peer) {
	content := payload(mib)
	file := x.file(content)
	near.write("head")
	near.write(core.FileRegion{File: file, Offset: 1001, Length: mib - 2002})
	near.write("middle")
	near.write(core.FileRegion{File: file, Offset: 5})
	last := near.ch.Send(core.FileRegion{File: file, Length: 7})
	near.ch.Close()
	far.expect(slices.Concat([]byte("head"), content[1001:mib-1001], []byte("middle"), content[:7]))
	far.expectEOF()
	success(x, last, "the last region")
	offset, err := file.Seek(0, io.SeekCurrent)
	require.NoError(x, err)
	require.Zero(x, offset, "the file's offset")
}

func fileInOrder(x *trial) { x.checkFileInOrder(x.accept(x.group(), nil)) }

func fileOverUnix(x *trial) {
	x.checkFileInOrder(x.serveAt(x.group(), "unix", x.tempPath(), nil).connect())
}

func fileOutOfRange(x *trial) {
	file := x.file([]byte("0123456789"))
	near, far := x.accept(x.group(), nil)
	for _, region := range []core.FileRegion{{File: file, Length: 11}, {File: file, Offset: 6, Length: 5}, {File: file, Offset: -1, Length: 1}, {Length: 1}} {
		_, err := outcome(x, near.ch.Send(region), "a bad region")
		require.Error(x, err, "expected %d bytes from offset %d to be refused", region.Length, region.Offset)
	}
	near.write(core.FileRegion{File: file, Offset: 6, Length: 4})
	far.hear("6789")
}

func fileShrinks(x *trial) {
	file := x.file(payload(flood))
	near, far := x.accept(x.group(), nil)
	sent := near.ch.Send(core.FileRegion{File: file, Length: flood})
	near.write("must not follow")
	far.expect(payload(1))
	require.NoError(x, file.Truncate(flood-flood/4))
	got, err := far.rest()
	require.True(x, err != nil && !isTimeout(err), "expected the cut stream to be reset, not: %v", err)
	x.sameBytes(payload(1 + len(got))[1:], got, "what the peer got before the cut")
	failure(x, sent, io.ErrUnexpectedEOF, "the region")
}

func fileBlocked(x *trial) {
	file := x.file(payload(flood))
	g := x.group()
	near, far := x.accept(g, nil)
	sent := near.ch.Send(core.FileRegion{File: file, Length: flood})
	far.expect(payload(1))
	x.idles(g, "while a file waits for its reader")
	require.False(x, isDone(sent.Done()), "expected the region to be incomplete")
	near.ch.Abort(nil)
	failure(x, sent, net.ErrClosed, "the aborted region")
}
