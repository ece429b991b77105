// This file finds where a header ends, and parses it. go-proxyproto expects a reader
// that blocks, so it is given only whole headers.

package proxyprotocol

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"net/netip"
	"strings"

	"github.com/pires/go-proxyproto"
)

const (
	// maxLine is the longest header of version 1.
	maxLine = 107
	// fixedPart is the size of the first part of a version 2 header. Its last two
	// bytes give the length of the rest.
	fixedPart = 16
)

// headerLength returns the length of the header that p starts with, or zero if
// more must arrive first.
func headerLength(p []byte) (int, error) {
	switch {
	case agrees(p, proxyproto.SIGV1):
		end := bytes.IndexByte(p[:min(len(p), maxLine)], '\n') + 1
		if end == 0 && len(p) >= maxLine {
			return 0, proxyproto.ErrVersion1HeaderTooLong
		}
		return end, nil
	case !agrees(p, proxyproto.SIGV2):
		return 0, errors.New("the connection does not start with one: is the proxy set to send it?")
	case len(p) < fixedPart:
		return 0, nil
	}
	rest := binary.BigEndian.Uint16(p[fixedPart-2:])
	if limit := proxyproto.MaxV2HeaderSize; rest > limit {
		return 0, fmt.Errorf("it announces %d bytes, and proxyproto.MaxV2HeaderSize is %d", rest, limit)
	}
	if length := fixedPart + int(rest); length <= len(p) {
		return length, nil
	}
	return 0, nil
}

// agrees reports whether p starts with the signature, as far as it goes.
func agrees(p, signature []byte) bool {
	return bytes.HasPrefix(signature, p[:min(len(p), len(signature))])
}

// parseHeader reads one whole header, and keeps nothing of raw.
func parseHeader(raw []byte) (*proxyproto.Header, error) {
	if raw[0] == proxyproto.SIGV1[0] {
		return parseWhole(withOneFamily(raw))
	}
	header, err := parseChecked(raw)
	// A LOCAL header names no client, and its receiver must skip the block whatever it holds.
	if err != nil && proxyproto.ProtocolVersionAndCommand(raw[len(proxyproto.SIGV2)]).IsLocal() {
		return &proxyproto.Header{Version: 2, Command: proxyproto.LOCAL, TransportProtocol: proxyproto.UNSPEC}, nil
	}
	return header, err
}

func parseWhole(raw []byte) (*proxyproto.Header, error) {
	return proxyproto.Read(bufio.NewReaderSize(bytes.NewReader(raw), len(raw)))
}

// withOneFamily rewrites a line of version 1 that has an IPv4 and an IPv6 address, as
// nginx sends when it relays a header: it names only the client's family.
func withOneFamily(line []byte) []byte {
	fields := strings.Split(string(line), " ")
	if len(fields) != 6 || fields[1] != "TCP4" && fields[1] != "TCP6" {
		return line
	}
	client, clientErr := netip.ParseAddr(fields[2])
	asked, askedErr := netip.ParseAddr(fields[3])
	if clientErr != nil || askedErr != nil || client.Is4() == asked.Is4() {
		return line
	}
	asIPv6 := func(addr netip.Addr) string { return netip.AddrFrom16(addr.As16()).String() }
	fields[1], fields[2], fields[3] = "TCP6", asIPv6(client), asIPv6(asked)
	return []byte(strings.Join(fields, " "))
}

// parseChecked reads a header of version 2, and verifies its TLVs.
func parseChecked(raw []byte) (*proxyproto.Header, error) {
	header, err := parseWhole(raw)
	if err != nil {
		return nil, err
	}
	fields, err := header.TLVs()
	if err != nil {
		return nil, err
	}
	for _, field := range fields {
		if field.Type == proxyproto.PP2_TYPE_CRC32C && !checksumHolds(raw, field.Value) {
			return nil, errors.New("its checksum is wrong")
		}
	}
	return header, nil
}

// checksumHolds verifies a header's CRC32C, which the sender computes while the
// checksum's own field is zero.
func checksumHolds(raw, sum []byte) bool {
	if len(sum) != crc32.Size {
		return false
	}
	field := func(value []byte) []byte {
		return append([]byte{byte(proxyproto.PP2_TYPE_CRC32C), 0, crc32.Size}, value...)
	}
	zeroed := bytes.Replace(raw, field(sum), field(make([]byte, crc32.Size)), 1)
	return crc32.Checksum(zeroed, crc32.MakeTable(crc32.Castagnoli)) == binary.BigEndian.Uint32(sum)
}
