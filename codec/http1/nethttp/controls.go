// This file owns the optional interfaces of the ResponseWriter: flushing, files,
// deadlines and hijacking.

package nethttp

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/netconn"
)

func (w *response) Flush() { _ = w.FlushError() }

func (w *response) FlushError() error {
	if err := w.admit(0); err != nil || w.switches() { // Hijack sends the head of a protocol switch
		return err
	}
	return w.drain(nil)
}

// ReadFrom recognises the part of a file that http.ServeContent copies, and sends it as a
// FileRegion, which can use sendfile. It copies any other reader.
func (w *response) ReadFrom(from io.Reader) (int64, error) {
	limited, _ := from.(*io.LimitedReader)
	region, ok := regionOf(limited)
	if ok {
		w.WriteHeader(http.StatusOK)
	}
	if !ok || w.sniff && !w.started {
		return io.Copy(struct{ io.Writer }{w}, from) // the wrapper hides ReadFrom, which io.Copy would call again
	}
	if err := w.admit(region.Length); err != nil {
		return 0, err
	}
	if err := w.drain(nil); err != nil {
		return 0, err
	}
	if err := w.within(func() error {
		_, err := w.out.WriteFile(region).Wait(context.Background())
		return err
	}); err != nil {
		return 0, err
	}
	limited.N -= region.Length
	_, err := region.File.Seek(region.Length, io.SeekCurrent)
	return region.Length, err
}

// regionOf returns the rest of r as a region, if r reads a file and the rest is larger than
// the write buffer.
func regionOf(r *io.LimitedReader) (region core.FileRegion, ok bool) {
	if r == nil || r.N <= bufferSize {
		return region, false
	}
	file, ok := r.R.(*os.File)
	if !ok {
		return region, false
	}
	offset, err := file.Seek(0, io.SeekCurrent)
	region = core.FileRegion{File: file, Offset: offset, Length: r.N}
	return region, err == nil && region.Validate() == nil
}

func (w *response) SetReadDeadline(deadline time.Time) error {
	if w.body != nil {
		w.body.setDeadline(deadline)
	}
	return nil
}

func (w *response) SetWriteDeadline(deadline time.Time) error {
	w.writeDeadline = deadline
	return nil
}

func (w *response) EnableFullDuplex() error { return nil }

// CloseNotify is deprecated in net/http, but some routers require it of every writer.
func (w *response) CloseNotify() <-chan bool {
	gone := make(chan bool, 1)
	context.AfterFunc(&w.ctx, func() { gone <- true })
	return gone
}

// switches reports whether the status that has been set ends HTTP on the connection.
func (w *response) switches() bool {
	return w.status == http.StatusSwitchingProtocols || w.method == http.MethodConnect && w.status/100 == 2
}

func (w *response) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if w.owner.Swap(ownedElsewhere) == ownedElsewhere {
		return nil, nil, http.ErrHijacked
	}
	take := w.out.Hijack
	if w.switches() {
		take = w.out.Upgrade
	} else if w.status != 0 {
		if err := w.drain(nil); err != nil {
			return nil, nil, err
		}
	}
	var conn *netconn.Conn
	_, err := take(func(ch *core.Channel) (err error) {
		conn, err = netconn.Wrap(ch)
		return err
	}).Wait(context.Background())
	if err != nil {
		return nil, nil, err
	}
	return conn, bufio.NewReadWriter(bufio.NewReader(conn), bufio.NewWriter(conn)), nil
}
