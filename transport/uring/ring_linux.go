package uring

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"
)

// With deferred task running the kernel works on requests only while the loop
// is inside enter, so completions come in batches and never interrupt it.
const setupFlags = setupCQSize | setupDisabled | setupSubmitAll | setupTaskRunFlag | setupSingleIssuer | setupDeferTaskRun

const neededFeatures = featureSingleMmap | featureNoDrop | featureFastPoll | featureExtArg | featureSkipCQE

// Two timeouts of enter that are not lengths of time.
const (
	forever    time.Duration = -1
	submitOnly time.Duration = -2 // not even what is ready is completed
)

var errMissingFeatures = errors.New("io_uring_setup: missing features")

// ring is one io_uring instance: the memory shared with the kernel, and the
// calls on it. It belongs to the thread that first enters it.
type ring struct {
	fd          int
	enabled     bool
	interrupted bool // a signal ended the last enter
	sleepFlags  uintptr
	mappings    [][]byte

	flags          *atomic.Uint32
	sqHead, sqTail *atomic.Uint32
	cqHead, cqTail *atomic.Uint32
	sqes           []sqe
	cqes           []cqe

	offers [pools]offerRing

	// The kernel is given the addresses of these, so they must not be on a stack, which may move.
	waitArgument waitArgument
	timeout      timespec

	_ cpu.CacheLinePad // The next loop's may be allocated right behind it.
}

// An offerRing is how the kernel is given one pool's empty buffers.
type offerRing struct {
	entries         []bufferEntry
	tail, published uint16
}

func newRing(size sizes) (*ring, error) {
	params := setupParams{flags: setupFlags, cqEntries: size.results}
	fd, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, uintptr(size.requests), uintptr(unsafe.Pointer(&params)), 0)
	if errno != 0 {
		return nil, os.NewSyscallError("io_uring_setup", errno)
	}
	r := &ring{fd: int(fd), sleepFlags: enterGetEvents | enterExtArg}
	if params.features&featureNoIOWait != 0 {
		r.sleepFlags |= enterNoIOWait // or an idle loop would count as waiting for a disk
	}
	err := r.probe(params.features)
	if err == nil {
		err = r.mapQueues(&params)
	}
	for pool := 0; pool < pools && err == nil; pool++ {
		err = r.mapOffers(pool, size.pools[pool].buffers)
	}
	if err != nil {
		return nil, errors.Join(err, r.close())
	}
	return r, nil
}

// probe checks what the setup call, by taking its flags, has not shown.
func (r *ring) probe(features uint32) error {
	if missing := neededFeatures &^ features; missing != 0 {
		return fmt.Errorf("%w %#x", errMissingFeatures, missing)
	}
	// A filter may forbid this call alone. A disabled ring answers EBADFD.
	if _, _, errno := unix.Syscall6(unix.SYS_IO_URING_ENTER, uintptr(r.fd), 0, 0, 0, 0, 0); errno != 0 && errno != unix.EBADFD {
		return os.NewSyscallError("io_uring_enter", errno)
	}
	return nil
}

func (r *ring) mmap(fd int, offset int64, length, flags int) ([]byte, error) {
	memory, err := unix.Mmap(fd, offset, length, unix.PROT_READ|unix.PROT_WRITE, flags|unix.MAP_POPULATE)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	r.mappings = append(r.mappings, memory)
	return memory, nil
}

func at[T any](memory []byte, offset uint32) *T { return (*T)(unsafe.Pointer(&memory[offset])) }

func (r *ring) mapQueues(p *setupParams) error {
	length := max(p.sq.array+p.sqEntries*4, p.cq.cqes+p.cqEntries*uint32(unsafe.Sizeof(cqe{})))
	shared, err := r.mmap(r.fd, offsetRings, int(length), unix.MAP_SHARED)
	if err != nil {
		return err
	}
	requests, err := r.mmap(r.fd, offsetSQEs, int(p.sqEntries)*int(unsafe.Sizeof(sqe{})), unix.MAP_SHARED)
	if err != nil {
		return err
	}
	r.flags = at[atomic.Uint32](shared, p.sq.flags)
	r.sqHead, r.sqTail = at[atomic.Uint32](shared, p.sq.head), at[atomic.Uint32](shared, p.sq.tail)
	r.cqHead, r.cqTail = at[atomic.Uint32](shared, p.cq.head), at[atomic.Uint32](shared, p.cq.tail)
	r.sqes = unsafe.Slice(at[sqe](requests, 0), p.sqEntries)
	r.cqes = unsafe.Slice(at[cqe](shared, p.cq.cqes), p.cqEntries)
	order := unsafe.Slice(at[uint32](shared, p.sq.array), p.sqEntries)
	for i := range order {
		order[i] = uint32(i)
	}
	return nil
}

func (r *ring) mapOffers(pool, count int) error {
	memory, err := r.mmap(-1, 0, count*int(unsafe.Sizeof(bufferEntry{})), unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return err
	}
	r.offers[pool].entries = unsafe.Slice(at[bufferEntry](memory, 0), count)
	registration := bufferRingRegistration{address: addressOf(&memory[0]), entries: uint32(count), group: uint16(pool)}
	return r.register(registerBufferRing, unsafe.Pointer(&registration), 1)
}

func (r *ring) register(opcode uintptr, argument unsafe.Pointer, count uintptr) error {
	if _, _, errno := unix.Syscall6(unix.SYS_IO_URING_REGISTER, uintptr(r.fd), opcode, uintptr(argument), count, 0, 0); errno != 0 {
		return os.NewSyscallError("io_uring_register", errno)
	}
	return nil
}

// offer adds a buffer to those that publishOffers gives the kernel.
func (r *ring) offer(id bufferID, buffer []byte) {
	o := &r.offers[id.pool()]
	entry := &o.entries[int(o.tail)&(len(o.entries)-1)]
	entry.address, entry.length, entry.id = addressOf(&buffer[0]), uint32(len(buffer)), uint16(id)
	o.tail++
}

// publishOffers gives the kernel the offered buffers. Go has no 16-bit atomics, so it
// stores a ring's tail in one word with the field before it.
func (r *ring) publishOffers() {
	for pool := range r.offers {
		if o := &r.offers[pool]; o.published != o.tail {
			var word uint32
			first := &o.entries[0]
			*(*[2]uint16)(unsafe.Pointer(&word)) = [2]uint16{first.id, o.tail}
			atomic.StoreUint32((*uint32)(unsafe.Pointer(&first.id)), word)
			o.published = o.tail
		}
	}
}

// hasWork reports whether entering would bring completions.
func (r *ring) hasWork() bool { return r.flags.Load()&(ringHasWork|ringOverflowed) != 0 }

func (r *ring) overflowed() bool { return r.flags.Load()&ringOverflowed != 0 }

// enter submits the first of requests, and returns how many the kernel took.
// Only if all of them fit in the ring does it also complete what is ready, and wait
// as long as timeout says. A queued cancel therefore takes effect before more input.
func (r *ring) enter(requests []sqe, timeout time.Duration) (taken int, _ error) {
	if !r.enabled {
		if err := r.register(registerEnableRings, nil, 0); err != nil {
			return 0, err
		}
		r.enabled = true
	}
	head, count := r.sqHead.Load(), min(len(requests), len(r.sqes))
	for i := range requests[:count] {
		r.sqes[(head+uint32(i))&uint32(len(r.sqes)-1)] = requests[i]
	}
	r.sqTail.Store(head + uint32(count))

	var errno syscall.Errno
	switch {
	case count < len(requests) || timeout == submitOnly:
		errno = r.enterBriefly(count, 0)
	case timeout == 0:
		errno = r.enterBriefly(count, enterGetEvents)
	default:
		errno = r.sleep(count, timeout)
	}
	taken = int(r.sqHead.Load() - head)
	r.interrupted = errno == unix.EINTR
	switch errno {
	case 0, unix.EINTR, unix.ETIME:
		return taken, nil
	}
	return taken, os.NewSyscallError("io_uring_enter", errno)
}

// enterBriefly cannot block, so it skips the scheduler's bookkeeping.
func (r *ring) enterBriefly(count int, flags uintptr) syscall.Errno {
	_, _, errno := syscall.RawSyscall6(unix.SYS_IO_URING_ENTER, uintptr(r.fd), uintptr(count), 0, flags, 0, 0)
	return errno
}

func (r *ring) sleep(count int, timeout time.Duration) syscall.Errno {
	r.waitArgument.timeout = 0
	if timeout > 0 {
		timeout = min(timeout, longestSleep)
		r.timeout = timespec{int64(timeout / time.Second), int64(timeout % time.Second)}
		r.waitArgument.timeout = addressOf(&r.timeout)
	}
	_, _, errno := syscall.Syscall6(unix.SYS_IO_URING_ENTER, uintptr(r.fd), uintptr(count), 1, r.sleepFlags,
		uintptr(unsafe.Pointer(&r.waitArgument)), unsafe.Sizeof(r.waitArgument))
	return errno
}

// longestSleep keeps the kernel's sum of now and a timeout from overflowing.
const longestSleep = 365 * 24 * time.Hour

// results yields and consumes what the completion queue holds.
func (r *ring) results(yield func(cqe) bool) {
	head, tail := r.cqHead.Load(), r.cqTail.Load()
	if head == tail {
		return
	}
	for more := true; more && head != tail; head++ {
		more = yield(r.cqes[head&uint32(len(r.cqes)-1)])
	}
	r.cqHead.Store(head)
}

func (r *ring) close() error {
	err := os.NewSyscallError("close", unix.Close(r.fd))
	for _, memory := range r.mappings {
		err = errors.Join(err, os.NewSyscallError("munmap", unix.Munmap(memory)))
	}
	return err
}
