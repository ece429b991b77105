//go:build !linux

package child

import (
	"fmt"
	"os/exec"
	"time"
)

// Pinnable returns the CPUs to which a child can be pinned: on this OS, none.
func Pinnable() []int { return nil }

func startOn(cmd *exec.Cmd, _ []int) error { return cmd.Start() }

// CPU returns the time that the process's threads have run, as finely as the OS counts it.
func (p *Process) CPU() (time.Duration, error) {
	times, err := p.inspect().Times()
	if err != nil {
		return 0, fmt.Errorf("reading a process's CPU time: %w", err)
	}
	return time.Duration((times.User + times.System) * float64(time.Second)), nil
}
