//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package sock

import (
	"fmt"
	"net"
	"syscall"

	"github.com/gyre/gyre/core"
)

// inetRoom is where a caller has an IP socket address built, to keep it off the heap.
type inetRoom struct {
	ipv4 syscall.SockaddrInet4
	ipv6 syscall.SockaddrInet6
}

// netAddr spells an address as package net does on a network.
func netAddr(network string, address syscall.Sockaddr) net.Addr {
	switch a := address.(type) {
	case *syscall.SockaddrInet4:
		return inetAddr(network, a.Addr[:], a.Port, "")
	case *syscall.SockaddrInet6:
		return inetAddr(network, a.Addr[:], a.Port, zoneName(a.ZoneId))
	case *syscall.SockaddrUnix:
		return &net.UnixAddr{Name: a.Name, Net: network}
	}
	switch network {
	case "tcp":
		return &net.TCPAddr{}
	case "udp":
		return &net.UDPAddr{}
	default:
		return &net.UnixAddr{Net: network}
	}
}

// inetAddr copies ip, into the same allocation as the address. One is made for every
// datagram, and for every error of a connection.
func inetAddr(network string, ip []byte, port int, zone string) net.Addr {
	if network == "tcp" {
		peer := new(struct {
			addr net.TCPAddr
			ip   [net.IPv6len]byte
		})
		peer.addr = net.TCPAddr{IP: append(peer.ip[:0:len(ip)], ip...), Port: port, Zone: zone}
		return &peer.addr
	}
	sender := new(struct {
		addr net.UDPAddr
		ip   [net.IPv6len]byte
	})
	sender.addr = net.UDPAddr{IP: append(sender.ip[:0:len(ip)], ip...), Port: port, Zone: zone}
	return &sender.addr
}

// tcpPeer is a TCP address in a third of the memory of a net.TCPAddr. Every accepted
// channel keeps one, even while it is idle.
type tcpPeer struct {
	ip     [net.IPv6len]byte
	zone   uint32
	port   uint16
	ipSize uint8
}

func peerAddr(network string, address syscall.Sockaddr) net.Addr {
	switch a := address.(type) {
	case *syscall.SockaddrInet4:
		peer := &tcpPeer{port: uint16(a.Port), ipSize: net.IPv4len}
		copy(peer.ip[:], a.Addr[:])
		return peer
	case *syscall.SockaddrInet6:
		return &tcpPeer{ip: a.Addr, zone: a.ZoneId, port: uint16(a.Port), ipSize: net.IPv6len}
	}
	return netAddr(network, address)
}

func (p *tcpPeer) expand() net.Addr {
	return inetAddr("tcp", p.ip[:p.ipSize], int(p.port), zoneName(p.zone))
}

func (p *tcpPeer) Network() string { return "tcp" }
func (p *tcpPeer) String() string  { return p.expand().String() }

// receiver returns a datagram's destination in the socket's own address family, or nil
// if the datagram names none.
func (s *Socket) receiver(to net.Addr, room *inetRoom) (syscall.Sockaddr, error) {
	local, isUDP := s.Local.(*net.UDPAddr)
	switch to := to.(type) {
	case nil:
		return nil, nil
	case *net.UnixAddr:
		if to != nil && !isUDP {
			return &syscall.SockaddrUnix{Name: to.Name}, nil
		}
	case core.ReplyAddr:
		if peer := to.Peer.Addr(); peer.IsValid() && isUDP {
			ip := peer.As16()
			return inetAddress(&net.UDPAddr{IP: ip[:], Port: int(to.Peer.Port()), Zone: peer.Zone()}, len(local.IP) == net.IPv4len, room)
		}
	case *net.UDPAddr:
		if to != nil && isUDP && to.Port>>16 == 0 {
			return inetAddress(to, len(local.IP) == net.IPv4len, room)
		}
	}
	return nil, fmt.Errorf("a %s socket cannot send to %T %v: %w", s.Local.Network(), to, to, syscall.EINVAL)
}

// inetAddress follows package net: no IP, or 0.0.0.0, is the wildcard of the
// socket's own family.
func inetAddress(to *net.UDPAddr, ipv4 bool, room *inetRoom) (syscall.Sockaddr, error) {
	ip := to.IP
	if len(ip) == 0 {
		ip = net.IPv4zero
	}
	if ipv4 {
		if ip.To4() == nil {
			return nil, &net.AddrError{Err: "non-IPv4 address", Addr: ip.String()}
		}
		room.ipv4.Addr, room.ipv4.Port = [4]byte(ip.To4()), to.Port
		return &room.ipv4, nil
	}
	if ip.Equal(net.IPv4zero) {
		ip = net.IPv6zero
	}
	if ip.To16() == nil {
		return nil, &net.AddrError{Err: "non-IPv6 address", Addr: ip.String()}
	}
	room.ipv6.Addr, room.ipv6.Port, room.ipv6.ZoneId = [16]byte(ip.To16()), to.Port, zoneIndex(to.Zone)
	return &room.ipv6, nil
}
