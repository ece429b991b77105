package websocket

// This file owns the checking of text that comes in parts.

import "unicode/utf8"

// A textChecker refuses text at the first byte that cannot be UTF-8. Between
// parts it keeps the start of a character that was cut.
type textChecker struct {
	cut  [utf8.UTFMax]byte
	size uint8
}

// check takes the next part, and reports whether the text can still be valid. If
// the part is the last, it reports whether the text is.
func (t *textChecker) check(p []byte, last bool) bool {
	for ; t.size > 0 && len(p) > 0; p = p[1:] {
		t.cut[t.size] = p[0]
		t.size++
		// FullRune also holds for the first bytes of what can never be a character.
		if character := t.cut[:t.size]; utf8.FullRune(character) {
			t.size = 0
			if !utf8.Valid(character) {
				return false
			}
		}
	}
	for start := len(p) - 1; start >= max(len(p)-utf8.UTFMax+1, 0); start-- {
		if !utf8.RuneStart(p[start]) {
			continue
		}
		if !utf8.FullRune(p[start:]) {
			t.size = uint8(copy(t.cut[:], p[start:]))
			p = p[:start]
		}
		break
	}
	return utf8.Valid(p) && (t.size == 0 || !last)
}
