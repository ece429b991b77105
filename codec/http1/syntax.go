// This file owns the character classes and lists of RFC 9110. The parser and the
// writer share them, so that whatever one writes the other reads.

package http1

import (
	"encoding/binary"
	"math/bits"
)

type text interface{ ~string | ~[]byte }

const alphanumerics = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"

var (
	tokenBytes = byteSet(alphanumerics + "!#$%&'*+-.^_`|~")
	hostBytes  = byteSet(alphanumerics + "!$%&'()*+,-.:;=[]_~")
)

func byteSet(members string) (set [256]bool) {
	for i := range len(members) {
		set[members[i]] = true
	}
	return set
}

// span returns how many bytes at the start of s are in set.
func span[T text](s T, set *[256]bool) int {
	for i := range len(s) {
		if !set[s[i]] {
			return i
		}
	}
	return len(s)
}

func isToken(s string) bool { return s != "" && span(s, &tokenBytes) == len(s) }

func isBlank(b byte) bool { return b == ' ' || b == '\t' }

func isControl(b byte) bool { return b < ' ' && b != '\t' || b == 0x7f }

// isFieldValue reports whether s can stand on one line of a head.
func isFieldValue[T text](s T) bool {
	for i := range len(s) {
		if isControl(s[i]) {
			return false
		}
	}
	return true
}

// indexControl returns where the first control byte other than a tab is, from
// start on, or len(p). It looks at eight bytes at a time.
func indexControl(p []byte, start int) int {
	const ones, highBits = 0x0101010101010101, 0x8080808080808080
	i := start
	for i+8 <= len(p) {
		// A subtraction borrows from the high bit of a byte that is below a space,
		// or that the XOR has made zero. The lowest such bit is exact.
		word := binary.LittleEndian.Uint64(p[i:])
		found := ((word - ones*' ') | ((word ^ ones*0x7f) - ones)) &^ word & highBits
		if found == 0 {
			i += 8
			continue
		}
		if i += bits.TrailingZeros64(found) / 8; p[i] != '\t' {
			return i
		}
		i++
	}
	for i < len(p) && !isControl(p[i]) {
		i++
	}
	return i
}

// targetLength returns how many bytes at the start of s can be a request's target.
func targetLength[T text](s T) int {
	for i := range len(s) {
		if s[i] <= ' ' || s[i] == 0x7f {
			return i
		}
	}
	return len(s)
}

func lower(b byte) byte {
	if b-'A' <= 'Z'-'A' {
		return b | 0x20
	}
	return b
}

// equalFold ignores the case of ASCII letters only. Unicode's folding would make
// a Kelvin sign pass for the k of "chunked".
func equalFold[T text](a T, b string) bool {
	if len(a) != len(b) {
		return false
	}
	for i := range len(b) {
		if a[i] != b[i] && lower(a[i]) != lower(b[i]) {
			return false
		}
	}
	return true
}

func trimBlanks[T text](s T) T {
	for len(s) > 0 && isBlank(s[0]) {
		s = s[1:]
	}
	for len(s) > 0 && isBlank(s[len(s)-1]) {
		s = s[:len(s)-1]
	}
	return s
}

// nextElement cuts the first element off a comma-separated list.
func nextElement(list []byte) (element, rest []byte) {
	for i, b := range list {
		if b == ',' {
			return trimBlanks(list[:i]), list[i+1:]
		}
	}
	return trimBlanks(list), nil
}

func listHas(list []byte, token string) bool {
	for len(list) > 0 {
		var element []byte
		if element, list = nextElement(list); equalFold(element, token) {
			return true
		}
	}
	return false
}

func hexValue(b byte) (value byte, ok bool) {
	if b-'0' <= 9 {
		return b - '0', true
	}
	b = lower(b) - 'a'
	return b + 10, b < 6
}
