//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package readiness_test

// This file owns the simulation's model: what was written to each connection,
// and what its peer and the futures must therefore see.

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

// frameHeader is a frame's name and the length of its body.
const frameHeader = 8

func frameNamed(name uint32, size int) []byte {
	header := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, name), uint32(size))
	return append(header, bytes.Repeat([]byte{byte(name + 1)}, size)...)
}

// An archive is a file of frames, whose names no other frame has.
type archive struct {
	frames  [][]byte
	regions []core.FileRegion
}

func newArchive(t *testing.T) *archive {
	file, err := os.Create(filepath.Join(t.TempDir(), "frames"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, file.Close()) })
	a, offset := &archive{}, int64(0)
	for i, size := range []int{900, 0, 20_000, 70_000, 5, 3000} {
		frame := frameNamed(1<<31|uint32(i), size)
		_, err := file.Write(frame)
		require.NoError(t, err)
		a.frames, a.regions = append(a.frames, frame), append(a.regions, core.FileRegion{File: file, Offset: offset, Length: int64(len(frame))})
		offset += int64(len(frame))
	}
	return a
}

// A verdict is what the writer of a message was told at once.
type verdict int

const (
	untold verdict = iota // the call has no result, and the channel may have been closing
	accepted
	refused
)

// A message is one frame that somebody wrote.
type message struct {
	frame []byte
	how   string
	// began and returned are ticks of the ledger's clock. A write that returned
	// before another began must reach the peer before it.
	began, returned int64
	verdict         verdict

	future      *core.Future[struct{}]
	completions int
	takenThen   int // how much the kernel had taken when the future's callback ran
}

func (m *message) String() string {
	return fmt.Sprintf("frame %#x (%s, %d bytes, ticks %d to %d)", m.frame[:4], m.how, len(m.frame), m.began, m.returned)
}

// A ledger holds the messages of one connection. Any goroutine may write to it.
type ledger struct {
	clock atomic.Int64
	// harmedAt is the tick at which something may first have made the channel fail.
	harmedAt atomic.Int64
	// explaining is set while OnError runs. What that writes may be part of a failed
	// write, and so come ahead of those that were queued behind it.
	explaining atomic.Bool
	// taken returns how many bytes the kernel has taken.
	taken func() int

	mu       sync.Mutex
	messages map[uint32]*message
	files    int // how many of the archive's frames have been used
	journal  []string
}

// record notes a step, for the report of a failure.
func (l *ledger) record(format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.journal = append(l.journal, fmt.Sprintf(format, args...))
}

// A put writes a frame in one of the many ways. It may spoil the frame's bytes.
type put func(frame []byte) (*core.Future[struct{}], verdict)

func (l *ledger) write(how string, size int, put put) {
	l.mu.Lock()
	m := l.enter(how, frameNamed(uint32(len(l.messages)), size))
	l.mu.Unlock()
	l.perform(m, put)
}

// writeFile writes the archive's next frame, for as long as there is one.
func (l *ledger) writeFile(a *archive, send func(core.FileRegion) (*core.Future[struct{}], verdict)) {
	l.mu.Lock()
	next := l.files
	if next == len(a.frames) {
		l.mu.Unlock()
		return
	}
	l.files++
	m := l.enter("file", a.frames[next])
	l.mu.Unlock()
	l.perform(m, func([]byte) (*core.Future[struct{}], verdict) { return send(a.regions[next]) })
}

func (l *ledger) enter(how string, frame []byte) *message {
	m := &message{how: how, frame: frame}
	l.messages[binary.BigEndian.Uint32(frame)] = m
	return m
}

func (l *ledger) perform(m *message, put put) {
	lent := bytes.Clone(m.frame)
	m.began = l.clock.Add(1)
	if l.explaining.Load() {
		m.began = 0
	}
	m.future, m.verdict = put(lent)
	m.returned = l.clock.Add(1)
	clear(lent)
	l.record("%v: verdict %d", m, m.verdict)
	if m.future != nil {
		m.future.OnComplete(func(struct{}, error) {
			taken := l.taken()
			l.mu.Lock()
			defer l.mu.Unlock()
			m.completions, m.takenThen = m.completions+1, taken
		})
	}
}

// An ending is what became of a connection's output.
type ending struct {
	stream []byte // what the peer got, decrypted
	// whole says that the peer was shown a clean end, or that the channel is at
	// rest. Nothing that was accepted may then be missing.
	whole bool
	// failedAt, unless zero, is the tick from which writes may be lost to the
	// failure that the channel reports.
	failedAt int64
	// encrypted says that offsets in the stream are not those on the wire.
	encrypted bool
}

// parse returns where in the stream each whole frame ends, and the latest tick at
// which one of them was begun.
func (l *ledger) parse(e ending) (ends map[*message]int, latest int64, _ error) {
	ends = map[*message]int{}
	for rest := e.stream; len(rest) > 0; {
		var m *message
		if len(rest) >= frameHeader {
			if m = l.messages[binary.BigEndian.Uint32(rest)]; m == nil {
				return nil, 0, fmt.Errorf("the peer got a frame that nobody wrote: % x", rest[:frameHeader])
			}
		}
		switch {
		case m != nil && !bytes.HasPrefix(m.frame, rest[:min(len(rest), len(m.frame))]):
			return nil, 0, fmt.Errorf("%v is damaged", m)
		case (m == nil || len(rest) < len(m.frame)) && e.whole:
			return nil, 0, fmt.Errorf("a clean end tore %v", m)
		case m == nil || len(rest) < len(m.frame):
			return ends, latest, nil
		case ends[m] != 0:
			return nil, 0, fmt.Errorf("%v arrived twice", m)
		case m.returned < latest:
			return nil, 0, fmt.Errorf("%v was overtaken by a write that began at tick %d", m, latest)
		}
		rest, latest = rest[len(m.frame):], max(latest, m.began)
		ends[m] = len(e.stream) - len(rest)
	}
	return ends, latest, nil
}

// judge returns the first thing that the peer or a future should not have seen.
func (l *ledger) judge(e ending) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	ends, latest, err := l.parse(e)
	if err != nil {
		return err
	}
	for _, m := range l.messages {
		if fault := m.faultIn(e, ends[m], latest); fault != "" {
			return fmt.Errorf("%v %s", m, fault)
		}
	}
	return nil
}

func (m *message) faultIn(e ending, end int, latest int64) string {
	arrived := end > 0
	switch {
	case m.verdict == refused && arrived:
		return "was refused, yet sent"
	case m.verdict == accepted && !arrived && m.returned < latest:
		return "was accepted, and left a hole"
	case m.verdict == accepted && !arrived && e.whole && (e.failedAt == 0 || m.returned < e.failedAt):
		return "was accepted, and lost in silence"
	case m.future == nil:
		return ""
	case m.completions != 1:
		return fmt.Sprintf("had its callback run %d times", m.completions)
	}
	switch _, err := m.future.Wait(context.Background()); {
	case err == nil && !arrived:
		return "succeeded unsent"
	case err == nil && !e.encrypted && m.takenThen < end:
		return "succeeded before it was sent"
	case err != nil && arrived && e.whole:
		return "was sent, yet failed: " + err.Error()
	}
	return ""
}
