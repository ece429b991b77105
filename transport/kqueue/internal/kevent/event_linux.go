package kevent

// Event is the part of struct kevent that is portable.
type Event struct {
	Ident  uint64
	Filter int16
	Flags  uint16
	Fflags uint32
	Data   int64
}

// The filters have NetBSD's numbers, so that taking zero for "none" shows.
const (
	FilterRead  = 0
	FilterWrite = 1
	FilterUser  = 8
)

// Change makes an entry of a change list.
func Change(ident, filter, flags int) Event {
	return Event{Ident: uint64(ident), Filter: int16(filter), Flags: uint16(flags)}
}
