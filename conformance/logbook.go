package conformance

import (
	"log/slog"
	"strings"
	"sync"
)

// maxLogLines bounds what a transport that floods the log can cost.
const maxLogLines = 1000

// A logbook keeps what a case's groups log, from level Info up.
type logbook struct {
	mu    sync.Mutex
	lines []string
}

func (l *logbook) logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

func (l *logbook) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.lines) < maxLogLines {
		l.lines = append(l.lines, string(line))
	}
	return len(line), nil
}

// count returns how many lines contain text.
func (l *logbook) count(text string) (n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, line := range l.lines {
		if strings.Contains(line, text) {
			n++
		}
	}
	return n
}

func (l *logbook) summary() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.lines) == 0 {
		return ""
	}
	return "\nThe log began:\n" + strings.Join(l.lines[:min(len(l.lines), 10)], "")
}
