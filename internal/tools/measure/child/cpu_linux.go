package child

import (
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Pinnable returns the CPUs to which a child can be pinned.
func Pinnable() []int {
	var allowed unix.CPUSet
	if unix.SchedGetaffinity(0, &allowed) != nil {
		return nil
	}
	var cpus []int
	for cpu := 0; len(cpus) < allowed.Count(); cpu++ {
		if allowed.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return cpus
}

// startOn pins the calling thread while it forks. The child inherits that from
// its first instruction, so none of its threads escapes.
func startOn(cmd *exec.Cmd, cpus []int) error {
	// Programs that do not call Serve must not outlive us either.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if len(cpus) == 0 {
		return cmd.Start()
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before, pinned unix.CPUSet
	for _, cpu := range cpus {
		pinned.Set(cpu)
	}
	if err := unix.SchedGetaffinity(0, &before); err != nil {
		return os.NewSyscallError("sched_getaffinity", err)
	}
	if err := unix.SchedSetaffinity(0, &pinned); err != nil {
		return os.NewSyscallError("sched_setaffinity", err)
	}
	defer func() { _ = unix.SchedSetaffinity(0, &before) }()
	return cmd.Start()
}

// CPU returns the time that the process's threads have run, from the scheduler's
// nanosecond clock. It is exact while the process sleeps, and may lag by a tick
// while it runs.
func (p *Process) CPU() (time.Duration, error) {
	const schedulerClock = 2 // the id is built as in clock_getcpuclockid(3)
	var t unix.Timespec
	if err := unix.ClockGettime(int32(^p.Pid()<<3|schedulerClock), &t); err != nil {
		return 0, os.NewSyscallError("reading a process's CPU clock", err)
	}
	return time.Duration(t.Nano()), nil
}
