// Package child runs helper processes, talks to them and measures them.
//
// A child that calls [Serve] answers calls on its standard input and output, and
// exits when that input closes, so it cannot outlive its parent.
package child

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"sync"
	"time"

	"github.com/shirou/gopsutil/v4/process"
)

// keptOutput is how much of the start of a child's output is kept.
const keptOutput = 16 << 10

// Command says what to run, and where.
type Command struct {
	Path  string
	Args  []string
	Env   []string // added to this process's environment
	CPUs  []int    // the only CPUs that it may use, where the OS can pin; nil for all
	Procs int      // its GOMAXPROCS, if not 0
}

// A Process is a running child. One goroutine at a time may make calls to it;
// any may use its other methods.
type Process struct {
	cmd     *exec.Cmd
	input   io.WriteCloser
	replies chan []byte
	exited  chan struct{}

	mu      sync.Mutex
	output  []byte
	printed int64
}

// Start runs c. The caller must call [Process.Kill].
func Start(c Command) (*Process, error) {
	cmd := exec.Command(c.Path, c.Args...)
	cmd.Env = append(os.Environ(), c.Env...)
	if c.Procs > 0 {
		cmd.Env = append(cmd.Env, "GOMAXPROCS="+strconv.Itoa(c.Procs))
	}
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	cmd.Stderr = cmd.Stdout
	if err := startOn(cmd, c.CPUs); err != nil {
		return nil, err
	}
	p := &Process{cmd: cmd, input: input, replies: make(chan []byte, 1), exited: make(chan struct{})}
	go p.collect(output)
	return p, nil
}

// collect sorts the child's lines into replies and other output, then reaps it.
func (p *Process) collect(output io.Reader) {
	defer close(p.exited)
	lines := bufio.NewReaderSize(output, keptOutput)
	for {
		line, err := lines.ReadSlice('\n')
		line, reply, found := bytes.Cut(line, []byte(replyMark))
		p.mu.Lock()
		p.printed += int64(len(line))
		p.output = append(p.output, line[:min(len(line), keptOutput-len(p.output))]...)
		p.mu.Unlock()
		if found {
			select {
			case p.replies <- bytes.Clone(reply):
			default: // its caller gave up
			}
		}
		if err != nil && err != bufio.ErrBufferFull {
			_ = p.cmd.Wait() // the outcome is in ProcessState
			return
		}
	}
}

// Pid returns the process's id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Signal sends sig to the process.
func (p *Process) Signal(sig os.Signal) error { return p.cmd.Process.Signal(sig) }

// Exited is closed once the process has ended and all its output is read.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Kill ends the process and waits until it is gone.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // fails if it has ended already
	<-p.exited
}

// Output returns the start of what the process has printed, and the size of it all.
func (p *Process) Output() (start string, size int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return string(p.output), p.printed
}

// Await returns the first match of pattern in the process's output, once there is one.
func (p *Process) Await(ctx context.Context, pattern *regexp.Regexp) (string, error) {
	for ended := false; ; {
		output, _ := p.Output()
		if match := pattern.FindString(output); match != "" {
			return match, nil
		}
		if ended {
			return "", p.exitError()
		}
		select {
		case <-time.After(2 * time.Millisecond):
		case <-p.exited:
			ended = true // Its last words may match.
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
}

func (p *Process) exitError() error {
	const shown = 200
	output, _ := p.Output()
	return fmt.Errorf("the process ended (%v) after printing %q", p.cmd.ProcessState, output[:min(len(output), shown)])
}

// Resident returns the process's resident memory in bytes.
func (p *Process) Resident() (uint64, error) {
	memory, err := p.inspect().MemoryInfo()
	if err != nil {
		return 0, fmt.Errorf("reading a process's memory: %w", err)
	}
	return memory.RSS, nil
}

func (p *Process) inspect() *process.Process { return &process.Process{Pid: int32(p.Pid())} }
