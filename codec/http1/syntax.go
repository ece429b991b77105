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
	valueBytes = func() (set [256]bool) {
		for b := range set {
			set[b] = b >= ' ' && b != 0x7f || b == '\t'
		}
		return set
	}()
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

// consistsOf reports whether every byte of s is in set.
func consistsOf(s string, set *[256]bool) bool {
	for ; len(s) >= 4; s = s[4:] {
		if !set[s[0]] || !set[s[1]] || !set[s[2]] || !set[s[3]] {
			return false
		}
	}
	return span(s, set) == len(s)
}

func isToken(s string) bool { return s != "" && consistsOf(s, &tokenBytes) }

// isFieldValue reports whether s can stand on one line of a head.
func isFieldValue(s string) bool { return consistsOf(s, &valueBytes) }

func isBlank(b byte) bool { return b == ' ' || b == '\t' }

func isControl(b byte) bool { return !valueBytes[b] }

// The scans of a head look at eight bytes at a time, as one word. Each byte of ones is 1,
// and each byte of highBits is 0x80. A scan marks a byte by setting its high bit.
const ones, highBits = 0x0101010101010101, 0x8080808080808080

func wordAt(p []byte, i int) uint64 { return binary.LittleEndian.Uint64(p[i : i+8 : i+8]) }

// firstMarked returns the index of the first marked byte of a word.
func firstMarked(word uint64) int { return bits.TrailingZeros64(word) >> 3 }

// markUnprintable marks the first byte of a word that is not printable ASCII. Subtracting
// a space sets the high bit of a control byte, and adding 1 sets that of DEL. Borrows and
// carries may mark later bytes wrongly.
func markUnprintable(word uint64) uint64 {
	return ((word - ones*' ') | (word + ones) | word) & highBits
}

// markUnusual marks the bytes of a word that are neither a letter nor a hyphen. Each
// sum carries into a byte's high bit when the byte has reached some bound.
func markUnusual(word uint64) uint64 {
	ascii := word &^ highBits
	folded := ascii | ones*0x20
	letter := (folded + ones*(0x80-'a')) &^ (folded + ones*(0x7f-'z'))
	notHyphen := (ascii ^ ones*'-') + ones*0x7f
	return (notHyphen&^letter | word) & highBits
}

// indexControl returns where the first control byte other than a tab is, from
// start on, or len(p).
func indexControl(p []byte, start int) int {
	i := start
	for ; i+8 <= len(p); i += 8 {
		if marks := markUnprintable(wordAt(p, i)); marks != 0 {
			i += firstMarked(marks)
			break
		}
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
		element, list = nextElement(list)
		if equalFold(element, token) {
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
