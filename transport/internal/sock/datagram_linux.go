package sock

import (
	"bytes"
	"encoding/binary"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/core"
)

// datagramsPerCall is the batch of one recvmmsg or sendmmsg.
const datagramsPerCall = 16

// mmsghdr is the kernel's struct of that name.
type mmsghdr struct {
	header unix.Msghdr
	length uint32
}

type messageBatch struct {
	messages [datagramsPerCall]mmsghdr
	vectors  [datagramsPerCall]unix.Iovec
	names    [datagramsPerCall]unix.RawSockaddrAny
	controls [datagramsPerCall]controlRoom
}

func (b *messageBatch) set(i int, data []byte, nameLength uint32) {
	b.vectors[i].Base = unsafe.SliceData(data)
	b.vectors[i].SetLen(len(data))
	header := unix.Msghdr{Iov: &b.vectors[i], Iovlen: 1, Namelen: nameLength}
	if nameLength > 0 {
		header.Name = (*byte)(unsafe.Pointer(&b.names[i]))
	}
	b.messages[i].header = header
}

func (b *messageBatch) call(number uintptr, fd, count int) (int, error) {
	return result(syscall.RawSyscall6(number, uintptr(fd),
		uintptr(unsafe.Pointer(&b.messages)), uintptr(count), unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL, 0, 0))
}

// Inbox is the memory that datagrams are received into.
type Inbox struct {
	replyAddrs bool // the socket that is being read reports local addresses
	batch      messageBatch
	arrivals   [datagramsPerCall]Arrival
	// The padding keeps the datagrams from all starting in one set of the CPU's cache.
	data [datagramsPerCall][MaxDatagram + 192]byte
}

// ReadDatagrams returns waiting datagrams, which last until the inbox is used
// again, and whether more may be waiting. Its error is a bare errno.
func (s *Socket) ReadDatagrams(in *Inbox) (_ []Arrival, more bool, _ error) {
	for i := range in.data {
		in.batch.set(i, in.data[i][:MaxDatagram], unix.SizeofSockaddrAny)
		if control := &in.batch.controls[i]; in.replyAddrs {
			control.attach(&in.batch.messages[i].header, len(control.bytes))
		}
	}
	n, err := in.batch.call(unix.SYS_RECVMMSG, int(s.FD), datagramsPerCall)
	network, room := s.Local.Network(), inetRoom{}
	for i := range n {
		message := &in.batch.messages[i]
		arrival := Arrival{Data: in.data[i][:message.length], Truncated: message.header.Flags&unix.MSG_TRUNC != 0}
		if from := decodeName(&in.batch.names[i], message.header.Namelen, &room); in.replyAddrs {
			arrival.From = replyAddr(from, in.batch.controls[i].bytes[:message.header.Controllen])
		} else {
			arrival.From = netAddr(network, from)
		}
		in.arrivals[i] = arrival
	}
	return in.arrivals[:n], n == datagramsPerCall, err
}

// outboxes are pooled because a batch points into itself, and so cannot be on the stack.
var outboxes = sync.Pool{New: func() any { return new(messageBatch) }}

// WriteDatagrams sends the first of a batch, and perhaps more. An error is
// that of the first.
func (s *Socket) WriteDatagrams(batch []core.Datagram) (int, error) {
	out := outboxes.Get().(*messageBatch)
	defer outboxes.Put(out)
	var room inetRoom
	count := 0
	for _, datagram := range batch[:min(len(batch), datagramsPerCall)] {
		var length uint32
		to, err := s.receiver(datagram.Addr, &room)
		if err == nil {
			length, err = encodeName(&out.names[count], to)
		}
		if err != nil && count == 0 {
			return 0, err
		} else if err != nil {
			break
		}
		out.set(count, datagram.Data, length)
		if reply, ok := datagram.Addr.(core.ReplyAddr); ok && reply.Local.IsValid() {
			out.controls[count].sendFrom(&out.messages[count].header, reply.Local)
		}
		count++
	}
	return out.call(unix.SYS_SENDMMSG, int(s.FD), count)
}

func portBytes(port *uint16) []byte { return (*[2]byte)(unsafe.Pointer(port))[:] }

func pathBytes(name *unix.RawSockaddrAny) []byte {
	raw := (*unix.RawSockaddrUnix)(unsafe.Pointer(name))
	return unsafe.Slice((*byte)(unsafe.Pointer(&raw.Path)), len(raw.Path))
}

const familySize = 2

func decodeName(name *unix.RawSockaddrAny, length uint32, room *inetRoom) syscall.Sockaddr {
	if length <= familySize {
		return nil
	}
	switch name.Addr.Family {
	case unix.AF_INET:
		raw := (*unix.RawSockaddrInet4)(unsafe.Pointer(name))
		room.ipv4.Addr, room.ipv4.Port = raw.Addr, int(binary.BigEndian.Uint16(portBytes(&raw.Port)))
		return &room.ipv4
	case unix.AF_INET6:
		raw := (*unix.RawSockaddrInet6)(unsafe.Pointer(name))
		room.ipv6.Addr, room.ipv6.Port, room.ipv6.ZoneId = raw.Addr, int(binary.BigEndian.Uint16(portBytes(&raw.Port))), raw.Scope_id
		return &room.ipv6
	}
	path := pathBytes(name)
	path = path[:min(int(length-familySize), len(path))]
	if path[0] == 0 {
		return &syscall.SockaddrUnix{Name: "@" + string(path[1:])}
	}
	path, _, _ = bytes.Cut(path, []byte{0})
	return &syscall.SockaddrUnix{Name: string(path)}
}

func encodeName(name *unix.RawSockaddrAny, address syscall.Sockaddr) (length uint32, _ error) {
	switch a := address.(type) {
	case *syscall.SockaddrInet4:
		raw := (*unix.RawSockaddrInet4)(unsafe.Pointer(name))
		raw.Family, raw.Addr = unix.AF_INET, a.Addr
		binary.BigEndian.PutUint16(portBytes(&raw.Port), uint16(a.Port))
		return unix.SizeofSockaddrInet4, nil
	case *syscall.SockaddrInet6:
		raw := (*unix.RawSockaddrInet6)(unsafe.Pointer(name))
		raw.Family, raw.Addr, raw.Scope_id = unix.AF_INET6, a.Addr, a.ZoneId
		binary.BigEndian.PutUint16(portBytes(&raw.Port), uint16(a.Port))
		return unix.SizeofSockaddrInet6, nil
	case *syscall.SockaddrUnix:
		path := pathBytes(name)
		if a.Name == "" || len(a.Name) > len(path) {
			return 0, unix.EINVAL
		}
		name.Addr.Family = unix.AF_UNIX
		copy(path, a.Name)
		if path[0] == '@' {
			path[0] = 0
		}
		return uint32(familySize + len(a.Name)), nil
	}
	return 0, nil
}
