package conformance

import (
	"slices"

	"go.uber.org/goleak"
)

// An inventory is what the process held before a case.
type inventory struct {
	goroutines  goleak.Option
	descriptors []int
}

func takeInventory() inventory {
	startRuntimePoller()
	return inventory{goleak.IgnoreCurrent(), openDescriptors()}
}

func (before inventory) newDescriptors() []int {
	return slices.DeleteFunc(openDescriptors(), func(fd int) bool { return slices.Contains(before.descriptors, fd) })
}

func (x *trial) checkLeaks(before inventory) {
	// Descriptors come first, since a finalizer may soon hide a leak.
	var leaked []int
	if !holdsWithin(x.scaled(patience/5), func() bool {
		leaked = before.newDescriptors()
		return len(leaked) == 0
	}) {
		x.Errorf("descriptor leak: expected every descriptor to be closed once the groups had terminated, but %v are open", leaked)
	}
	var err error
	if !holdsWithin(x.scaled(patience/2), func() bool {
		err = goleak.Find(before.goroutines)
		return err == nil
	}) {
		x.Errorf("goroutine leak: expected every goroutine to end once the groups had terminated, but %v", err)
	}
}
