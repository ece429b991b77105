package conformance

import (
	"errors"
	"syscall"
	"time"

	"golang.org/x/sys/windows"
)

// openDescriptors finds none, since handles cannot be told from the runtime's.
func openDescriptors() []int { return nil }

func startRuntimePoller() {}

func processCPU() time.Duration {
	var created, exited, kernel, user windows.Filetime
	_ = windows.GetProcessTimes(windows.CurrentProcess(), &created, &exited, &kernel, &user) // it cannot fail for this process
	ticks := func(t windows.Filetime) int64 { return int64(t.HighDateTime)<<32 | int64(t.LowDateTime) }
	return time.Duration(ticks(kernel)+ticks(user)) * 100
}

// isErrno also accepts Winsock's number for the error.
func isErrno(err error, want syscall.Errno) bool {
	winsock := map[syscall.Errno]syscall.Errno{
		syscall.ECONNRESET:   windows.WSAECONNRESET,
		syscall.ECONNREFUSED: windows.WSAECONNREFUSED,
		syscall.EADDRINUSE:   windows.WSAEADDRINUSE,
		syscall.EMSGSIZE:     windows.WSAEMSGSIZE,
	}
	return errors.Is(err, want) || errors.Is(err, winsock[want])
}

func descriptorExhaustion(x *trial) { x.skipOnThisMachine("has no limit on descriptors to lower") }

func socketOptions(x *trial) { x.skipOnThisMachine("offers no way to find a channel's socket") }

func optionsOfWaitingConnections(x *trial) { socketOptions(x) }

func lingeringSockets(x *trial) { socketOptions(x) }

func adoptedSocketsTakeNamedOptions(x *trial) { socketOptions(x) }

func optionsOfOpenChannel(x *trial) { socketOptions(x) }

func controlOutlivesClose(x *trial) { socketOptions(x) }

func abortInsideControl(x *trial) { socketOptions(x) }

func wakeWithoutInput(x *trial) { x.skipOnThisMachine("offers no way to send an urgent byte") }

func joinMulticast(x *trial) { socketOptions(x) }
