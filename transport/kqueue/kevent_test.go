//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package kqueue_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/transport/kqueue/internal/kevent"
)

// These tests say what kevent does. On Linux they test the double, and
// elsewhere the real kernel tests them, and so the double too.

const (
	read  = kevent.FilterRead
	write = kevent.FilterWrite
	user  = kevent.FilterUser
)

func connectedQueue(t *testing.T, kernel kevent.Kernel) (q queue, local, peer *socket) {
	q = newQueue(t, kernel)
	local, peer = connect(t, kernel)
	return q, local, peer
}

func errnos(t *testing.T, events []kevent.Event) (errnos []unix.Errno) {
	for _, event := range events {
		assert.NotZero(t, event.Flags&kevent.Error, "%+v is not the answer to a change", event)
		errnos = append(errnos, unix.Errno(event.Data))
	}
	return errnos
}

func TestKeventReadAndWriteAreSeparateEvents(t *testing.T) {
	q, local, peer := connectedQueue(t, newKernel(t))
	peer.sendTo(local, "hello")
	q.apply(local.change(read, kevent.Add), local.change(write, kevent.Add))
	assert.Len(t, q.poll(), 2)
	assert.EqualValues(t, 5, q.next(read, 0).Data)
	assert.Positive(t, q.next(write, 0).Data)

	q.apply(local.change(write, kevent.Delete))
	events := q.poll()
	require.Len(t, events, 1)
	assert.EqualValues(t, read, events[0].Filter)
	assert.EqualValues(t, local.fd, events[0].Ident)
}

func TestKeventWithoutSlotsDoesNotWait(t *testing.T) {
	q := newQueue(t, newKernel(t))
	start := time.Now()
	_, err := q.call(0, patience)
	require.NoError(t, err)
	assert.Less(t, time.Since(start), patience)
}

func TestKeventFailedChangeTakesASlotAndHoldsEventsBack(t *testing.T) {
	q, local, _ := connectedQueue(t, newKernel(t))
	events, err := q.call(8, 0, local.change(read, kevent.Delete), local.change(write, kevent.Add))
	require.NoError(t, err)
	assert.Equal(t, []unix.Errno{unix.ENOENT}, errnos(t, events))
	assert.Len(t, q.poll(), 1, "the later change applies")
}

func TestKeventFailedChangeWithoutASlotEndsTheCall(t *testing.T) {
	q, local, peer := connectedQueue(t, newKernel(t))
	err := q.try(peer.change(write, kevent.Add), local.change(read, kevent.Delete), local.change(write, kevent.Add))
	assert.Equal(t, unix.ENOENT, err)
	events := q.poll()
	require.Len(t, events, 1, "the earlier change stays and the later is skipped")
	assert.EqualValues(t, peer.fd, events[0].Ident)
}

func TestKeventReceiptsAreErrorEntries(t *testing.T) {
	q, local, _ := connectedQueue(t, newKernel(t))
	events, err := q.call(8, 0, local.change(write, kevent.Add|kevent.Receipt), local.change(read, kevent.Delete|kevent.Receipt))
	require.NoError(t, err)
	assert.Equal(t, []unix.Errno{0, unix.ENOENT}, errnos(t, events))
}

func TestKeventReceiptWithoutASlotDropsLaterChanges(t *testing.T) {
	q, local, peer := connectedQueue(t, newLaxKernel(t))
	const add = kevent.Add | kevent.Receipt
	_, err := q.call(1, 0, local.change(read, add), peer.change(read, add), local.change(write, add))
	require.NoError(t, err)
	assert.Empty(t, q.poll())
}

func TestKeventRefusesBadChanges(t *testing.T) {
	q, local, _ := connectedQueue(t, newKernel(t))
	assert.Equal(t, unix.ENOENT, q.try(local.change(read, kevent.Delete)))
	assert.Equal(t, unix.ENOENT, q.try(local.change(read, kevent.Enable)))
	assert.Equal(t, unix.EINVAL, q.try(local.change(99, kevent.Add)))
	local.close()
	assert.Equal(t, unix.EBADF, q.try(local.change(read, kevent.Add)))
}

func TestKeventSecondAddChangesNeitherModeNorEnabling(t *testing.T) {
	q, local, peer := connectedQueue(t, newLaxKernel(t))
	peer.sendTo(local, "x")
	q.apply(local.change(read, kevent.Add), local.change(read, kevent.Add|kevent.Clear))
	assert.Len(t, q.poll(), 1)
	assert.Len(t, q.poll(), 1, "still level-triggered")

	q.apply(local.change(read, kevent.Disable), local.change(read, kevent.Add))
	assert.Empty(t, q.poll())
	q.apply(local.change(read, kevent.Enable))
	assert.Len(t, q.poll(), 1)
}

func TestKeventLevelIsTestedAtDelivery(t *testing.T) {
	q, local, peer := connectedQueue(t, newKernel(t))
	q.apply(local.change(read, kevent.Add))
	peer.sendTo(local, "x")
	q.next(read, 0)
	assert.Len(t, q.poll(), 1)
	_, err := local.read()
	require.NoError(t, err)
	assert.Empty(t, q.poll())
}

func TestKeventClearReportsNewActivityOnly(t *testing.T) {
	q, local, peer := connectedQueue(t, newKernel(t))
	peer.sendTo(local, "ab")
	q.apply(local.change(read, kevent.Add|kevent.Clear))
	assert.Len(t, q.poll(), 1)
	assert.Empty(t, q.poll())
	peer.sendTo(local, "cde")
	assert.EqualValues(t, 5, q.next(read, 0).Data, "all that is pending")
}

func TestKeventShortListTakesTurns(t *testing.T) {
	q, local, peer := connectedQueue(t, newKernel(t))
	q.apply(local.change(write, kevent.Add), peer.change(write, kevent.Add))
	var seen []int
	for range 2 {
		events, err := q.call(1, patience)
		require.NoError(t, err)
		require.Len(t, events, 1)
		seen = append(seen, int(events[0].Ident))
	}
	assert.ElementsMatch(t, []int{local.fd, peer.fd}, seen)
}

func TestKeventCountsWaitingConnections(t *testing.T) {
	kernel := newKernel(t)
	q, listener := newQueue(t, kernel), listen(t, kernel)
	q.apply(listener.change(read, kevent.Add))
	assert.Empty(t, q.poll())
	listener.dial()
	assert.EqualValues(t, 1, q.next(read, 0).Data)
}

func TestKeventFINMarksTheReadFilterOnly(t *testing.T) {
	q, local, peer := connectedQueue(t, newKernel(t))
	q.apply(local.change(read, kevent.Add))
	peer.sendTo(local, "bye")
	require.NoError(t, unix.Shutdown(peer.fd, unix.SHUT_WR))
	event := q.next(read, kevent.EOF)
	assert.EqualValues(t, 3, event.Data, "bytes are still pending")
	assert.Zero(t, event.Fflags)
	q.apply(local.change(write, kevent.Add))
	assert.Zero(t, q.next(write, 0).Flags&kevent.EOF)
}

func TestKeventResetMarksBothFilters(t *testing.T) {
	q, local, peer := connectedQueue(t, newKernel(t))
	q.apply(local.change(read, kevent.Add))
	peer.reset()
	assert.EqualValues(t, unix.ECONNRESET, q.next(read, kevent.EOF).Fflags)
	q.apply(local.change(write, kevent.Add))
	event := q.next(write, kevent.EOF)
	assert.EqualValues(t, unix.ECONNRESET, event.Fflags)
	assert.Zero(t, event.Flags&kevent.Error)
	_, err := local.read()
	assert.Equal(t, unix.ECONNRESET, err, "the events leave the error in place")
}

func TestKeventOwnFINMarksTheWriteFilter(t *testing.T) {
	q, local, _ := connectedQueue(t, newKernel(t))
	require.NoError(t, unix.Shutdown(local.fd, unix.SHUT_WR))
	q.apply(local.change(read, kevent.Add), local.change(write, kevent.Add))
	assert.Zero(t, q.next(write, kevent.EOF).Fflags)
	assert.Len(t, q.poll(), 1)
}

func TestKeventCloseDropsFiltersThoughADuplicateSurvives(t *testing.T) {
	kernel := newKernel(t)
	q, local, _ := connectedQueue(t, kernel)
	duplicate, err := unix.Dup(local.fd)
	require.NoError(t, err)
	own(t, kernel, duplicate)
	q.apply(local.change(write, kevent.Add))
	local.close()
	assert.Empty(t, q.poll())

	reused, err := unix.FcntlInt(uintptr(duplicate), unix.F_DUPFD, local.fd)
	require.NoError(t, err)
	assert.Equal(t, unix.ENOENT, q.try(own(t, kernel, reused).change(write, kevent.Delete)))
}

func TestKeventUserTriggersMerge(t *testing.T) {
	q := newQueue(t, newKernel(t))
	if !q.kernel.HasUserFilter() {
		t.Skip("this system has no EVFILT_USER")
	}
	trigger := kevent.Change(1, user, 0)
	trigger.Fflags = kevent.Trigger
	assert.Equal(t, unix.ENOENT, q.try(trigger))

	q.apply(kevent.Change(1, user, kevent.Add|kevent.Clear))
	assert.Empty(t, q.poll())
	q.apply(trigger, trigger)
	assert.Len(t, q.poll(), 1)
	assert.Empty(t, q.poll())

	q.apply(kevent.Change(1, user, kevent.Delete), kevent.Change(1, user, kevent.Add), trigger)
	assert.Len(t, q.poll(), 1)
	assert.Len(t, q.poll(), 1, "without EV_CLEAR it stays ready")
}

func TestKeventRefusesASecondOfNanoseconds(t *testing.T) {
	q := newQueue(t, newKernel(t))
	_, err := q.kernel.Kevent(q.fd, nil, make([]kevent.Event, 1), &unix.Timespec{Nsec: 1e9})
	assert.Equal(t, unix.EINVAL, err)
}
