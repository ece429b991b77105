// This file owns the control messages that carry a datagram's local address.

package sock

import (
	"net"
	"net/netip"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/core"
)

// controlRoom has room for one datagram's control messages. An IPv4 datagram on an IPv6
// socket comes with the address in both families, and the user may have asked for more.
type controlRoom struct {
	_     [0]unix.Cmsghdr // for its alignment
	bytes [256]byte
}

func (s *Socket) askForLocalAddrs() error {
	err := unix.SetsockoptInt(int(s.FD), unix.IPPROTO_IP, unix.IP_PKTINFO, 1)
	if local, ok := s.Local.(*net.UDPAddr); err == nil && ok && len(local.IP) != net.IPv4len {
		err = unix.SetsockoptInt(int(s.FD), unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO, 1)
	}
	return os.NewSyscallError("setsockopt", err)
}

func replyAddr(from syscall.Sockaddr, control []byte) core.ReplyAddr {
	reply := core.ReplyAddr{Local: localAddr(control)}
	switch a := from.(type) {
	case *syscall.SockaddrInet4:
		reply.Peer = netip.AddrPortFrom(netip.AddrFrom4(a.Addr), uint16(a.Port))
	case *syscall.SockaddrInet6:
		reply.Peer = netip.AddrPortFrom(netip.AddrFrom16(a.Addr).Unmap().WithZone(zoneName(a.ZoneId)), uint16(a.Port))
	}
	return reply
}

// localAddr returns the address to answer from, or the zero one.
func localAddr(control []byte) netip.Addr {
	for len(control) >= unix.SizeofCmsghdr {
		header, data, rest, err := unix.ParseOneSocketControlMessage(control)
		if err != nil {
			break
		}
		control = rest
		switch {
		case header.Level == unix.IPPROTO_IP && header.Type == unix.IP_PKTINFO && len(data) >= unix.SizeofInet4Pktinfo:
			info := (*unix.Inet4Pktinfo)(unsafe.Pointer(&data[0]))
			if info.Spec_dst != [4]byte{} {
				return netip.AddrFrom4(info.Spec_dst)
			}
			// The datagram arrived before the option was set.
			if asked := netip.AddrFrom4(info.Addr); !asked.IsMulticast() {
				return asked
			}
		case header.Level == unix.IPPROTO_IPV6 && header.Type == unix.IPV6_PKTINFO && len(data) >= unix.SizeofInet6Pktinfo:
			info := (*unix.Inet6Pktinfo)(unsafe.Pointer(&data[0]))
			switch asked := netip.AddrFrom16(info.Addr); {
			case asked.Is4In6() || asked.IsMulticast():
			case asked.IsLinkLocalUnicast():
				return asked.WithZone(zoneName(info.Ifindex))
			default:
				return asked
			}
		}
	}
	return netip.Addr{}
}

// sendFrom has a message leave from a local address.
func (r *controlRoom) sendFrom(message *unix.Msghdr, local netip.Addr) {
	header, data := (*unix.Cmsghdr)(unsafe.Pointer(&r.bytes)), unsafe.Pointer(&r.bytes[unix.CmsgLen(0)])
	size := unix.SizeofInet6Pktinfo
	local = local.Unmap()
	if local.Is4() {
		header.Level, header.Type, size = unix.IPPROTO_IP, unix.IP_PKTINFO, unix.SizeofInet4Pktinfo
		*(*unix.Inet4Pktinfo)(data) = unix.Inet4Pktinfo{Spec_dst: local.As4()}
	} else {
		header.Level, header.Type = unix.IPPROTO_IPV6, unix.IPV6_PKTINFO
		*(*unix.Inet6Pktinfo)(data) = unix.Inet6Pktinfo{Addr: local.As16(), Ifindex: zoneIndex(local.Zone())}
	}
	header.SetLen(unix.CmsgLen(size))
	r.attach(message, unix.CmsgSpace(size))
}

func (r *controlRoom) attach(message *unix.Msghdr, size int) {
	message.Control = &r.bytes[0]
	message.SetControllen(size)
}
