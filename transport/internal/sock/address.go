//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package sock

import (
	"fmt"
	"net"
	"slices"
	"syscall"
)

// netAddr spells an address as package net does on a network.
func netAddr(network string, address syscall.Sockaddr) net.Addr {
	var ip net.IP
	var port int
	var zone string
	switch a := address.(type) {
	case *syscall.SockaddrInet4:
		ip, port = a.Addr[:], a.Port
	case *syscall.SockaddrInet6:
		ip, port, zone = a.Addr[:], a.Port, zoneName(a.ZoneId)
	case *syscall.SockaddrUnix:
		return &net.UnixAddr{Name: a.Name, Net: network}
	}
	switch network {
	case "tcp":
		return &net.TCPAddr{IP: ip, Port: port, Zone: zone}
	case "udp":
		return &net.UDPAddr{IP: ip, Port: port, Zone: zone}
	default:
		return &net.UnixAddr{Net: network}
	}
}

// tcpPeer is a TCP address in a third of the memory of package net's, for each
// idle channel to keep.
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

func (p *tcpPeer) expand() *net.TCPAddr {
	return &net.TCPAddr{IP: slices.Clone(p.ip[:p.ipSize]), Port: int(p.port), Zone: zoneName(p.zone)}
}

func (p *tcpPeer) Network() string { return "tcp" }
func (p *tcpPeer) String() string  { return p.expand().String() }

// receiver returns a datagram's address in the socket's own family, or nil for
// none.
func (s *Socket) receiver(to net.Addr) (syscall.Sockaddr, error) {
	local, isUDP := s.Local.(*net.UDPAddr)
	switch to := to.(type) {
	case nil:
		return nil, nil
	case *net.UnixAddr:
		if to != nil && !isUDP {
			return &syscall.SockaddrUnix{Name: to.Name}, nil
		}
	case *net.UDPAddr:
		if to != nil && isUDP && to.Port>>16 == 0 {
			return inetAddress(to, len(local.IP) == net.IPv4len)
		}
	}
	return nil, fmt.Errorf("a %s socket cannot send to %T %v: %w", s.Local.Network(), to, to, syscall.EINVAL)
}

// inetAddress follows package net: no IP, or 0.0.0.0, is the wildcard of the
// socket's own family.
func inetAddress(to *net.UDPAddr, ipv4 bool) (syscall.Sockaddr, error) {
	ip := to.IP
	if len(ip) == 0 {
		ip = net.IPv4zero
	}
	if ipv4 {
		if ip.To4() == nil {
			return nil, &net.AddrError{Err: "non-IPv4 address", Addr: ip.String()}
		}
		return &syscall.SockaddrInet4{Addr: [4]byte(ip.To4()), Port: to.Port}, nil
	}
	if ip.Equal(net.IPv4zero) {
		ip = net.IPv6zero
	}
	if ip.To16() == nil {
		return nil, &net.AddrError{Err: "non-IPv6 address", Addr: ip.String()}
	}
	return &syscall.SockaddrInet6{Addr: [16]byte(ip.To16()), Port: to.Port, ZoneId: zoneIndex(to.Zone)}, nil
}
