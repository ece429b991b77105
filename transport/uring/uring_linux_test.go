package uring

import (
	"errors"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/core"
)

// inChild runs a test that alters its process in one of its own.
func inChild(t *testing.T, test func()) {
	const variable = "GYRE_URING_TEST_CHILD"
	if os.Getenv(variable) != "" {
		test()
		return
	}
	newHarness(t, usual) // skips where there is no io_uring
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.timeout=1m", "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), variable+"=1", "GORACE=atexit_sleep_ms=0")
	output, err := child.CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), "--- PASS: "+t.Name())
}

// forbid has a system call fail on the calling goroutine, as a container would.
func forbid(t *testing.T, call uint32, errno unix.Errno) {
	runtime.LockOSThread()
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: call, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(errno)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	require.NoError(t, unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
	_, _, failure := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program)))
	require.Zero(t, failure)
}

func TestNewGroupSaysWhyItCannot(t *testing.T) {
	for name, c := range map[string]struct {
		call   uint32
		errno  unix.Errno
		reason string
	}{
		"forbidden":          {unix.SYS_IO_URING_SETUP, unix.EPERM, "kernel.io_uring_disabled"},
		"absent":             {unix.SYS_IO_URING_SETUP, unix.ENOSYS, "built without it"},
		"old":                {unix.SYS_IO_URING_SETUP, unix.EINVAL, "Linux 6.1"},
		"memlock":            {unix.SYS_IO_URING_SETUP, unix.ENOMEM, "RLIMIT_MEMLOCK"},
		"enter_forbidden":    {unix.SYS_IO_URING_ENTER, unix.EPERM, "seccomp"},
		"register_forbidden": {unix.SYS_IO_URING_REGISTER, unix.EACCES, "seccomp"},
	} {
		t.Run(name, func(t *testing.T) {
			inChild(t, func() {
				checkDescriptors(t)
				forbid(t, c.call, c.errno)
				_, err := core.NewGroup(New())
				require.ErrorIs(t, err, c.errno)
				assert.ErrorContains(t, err, c.reason)
				assert.ErrorContains(t, err, "use the epoll transport")
				assert.Equal(t, c.errno != unix.ENOMEM, errors.Is(err, errors.ErrUnsupported))
				assert.Zero(t, strings.Count(err.Error(), "\n"))
			})
		})
	}
}

func TestAMissingFeatureIsUnsupported(t *testing.T) {
	err := explain(new(ring).probe(neededFeatures &^ featureNoDrop))
	assert.ErrorIs(t, err, errors.ErrUnsupported)
	assert.ErrorContains(t, err, "too old")
}

func TestStructuresHaveTheKernelsSizes(t *testing.T) {
	assert.Equal(t,
		[]uintptr{64, 16, 120, 24, 40, 16},
		[]uintptr{
			unsafe.Sizeof(sqe{}), unsafe.Sizeof(cqe{}), unsafe.Sizeof(setupParams{}),
			unsafe.Sizeof(waitArgument{}), unsafe.Sizeof(bufferRingRegistration{}), unsafe.Sizeof(bufferEntry{}),
		})
}

func TestFixedMemoryIsAsDocumented(t *testing.T) {
	h := newHarness(t, usual)
	rings := 0
	for _, mapping := range h.ring.mappings {
		rings += len(mapping)
	}
	assert.LessOrEqual(t, rings, 44<<10)
	assert.False(t, h.hasBuffers())
	h.readingLines(3)
	assert.InEpsilon(t, 2.4*(1<<20), len(h.buffers[largePool])+len(h.buffers[smallPool]), 0.03)
}
