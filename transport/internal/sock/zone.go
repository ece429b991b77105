//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

// This file owns the names of IPv6 zones, which the kernel knows by number.

package sock

import (
	"net"
	"strconv"
	"sync/atomic"
	"time"
)

// Listing the interfaces is slow, so the list is kept for interfacesLast. A lookup that
// finds nothing renews it sooner, but at most once in missingLookupRest, so that
// datagrams with an unknown zone do not each cost a listing.
const (
	interfacesLast    = time.Minute
	missingLookupRest = 100 * time.Millisecond
)

type interfaceList struct {
	all    []net.Interface
	listed time.Time
}

var interfaces atomic.Pointer[interfaceList]

// findInterface returns the zero Interface if none matches.
func findInterface(matches func(*net.Interface) bool) net.Interface {
	if list := interfaces.Load(); list != nil {
		found, age := list.find(matches), time.Since(list.listed)
		if age < missingLookupRest || found.Index != 0 && age < interfacesLast {
			return found
		}
	}
	all, _ := net.Interfaces() // without it zones are numbers, as in package net
	list := &interfaceList{all: all, listed: time.Now()}
	interfaces.Store(list)
	return list.find(matches)
}

func (l *interfaceList) find(matches func(*net.Interface) bool) net.Interface {
	for i := range l.all {
		if matches(&l.all[i]) {
			return l.all[i]
		}
	}
	return net.Interface{}
}

func zoneName(index uint32) string {
	if index == 0 {
		return ""
	}
	if found := findInterface(func(i *net.Interface) bool { return uint32(i.Index) == index }); found.Index != 0 {
		return found.Name
	}
	return strconv.FormatUint(uint64(index), 10)
}

func zoneIndex(zone string) uint32 {
	if zone == "" {
		return 0
	}
	if found := findInterface(func(i *net.Interface) bool { return i.Name == zone }); found.Index != 0 {
		return uint32(found.Index)
	}
	index, _ := strconv.ParseUint(zone, 10, 32) // an unknown name is no zone, as in package net
	return uint32(index)
}
