package main

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
)

// A command is a name and its arguments. Like a Buffer, it is only lent.
type command struct{ args [][]byte }

// parser consumes a command only once all of it is there, so that the arguments
// need no copy. Meanwhile it keeps its place, so that it reads nothing twice.
type parser struct {
	count   int    // of the array's elements
	parsed  int    // how many bytes of the array have been understood
	spans   []span // of the elements so far
	command command
}

type span struct{ start, end int }

func (p *parser) decode(c *core.Context, in *codec.Input) (err error) {
	if in.Bytes()[0] == '*' {
		err = p.array(in)
	} else {
		err = p.inline(in)
	}
	if err == nil && len(p.command.args) > 0 {
		c.FireRead(&p.command)
	}
	clear(p.command.args)
	p.command.args = p.command.args[:0]
	return err
}

// array parses what clients send: "*2\r\n$3\r\nGET\r\n$1\r\nk\r\n".
func (p *parser) array(in *codec.Input) (err error) {
	data := in.Bytes()
	if p.parsed == 0 {
		if p.count, p.parsed, err = header(data, '*', maxArgs); p.parsed == 0 {
			return err
		}
	}
	for len(p.spans) < p.count {
		size, width, err := header(data[p.parsed:], '$', maxCommand)
		start := p.parsed + width
		end := start + size
		if width == 0 || !in.Need(end+2) {
			return err
		}
		if string(data[end:end+2]) != "\r\n" {
			return fmt.Errorf("expected CRLF after a string of %d bytes", size)
		}
		p.spans, p.parsed = append(p.spans, span{start, end}), end+2
	}
	for _, s := range p.spans {
		p.command.args = append(p.command.args, data[s.start:s.end])
	}
	in.Next(p.parsed)
	p.spans, p.parsed = p.spans[:0], 0
	return nil
}

// header parses a line such as "$12\r\n". The width is 0 until it is all there.
func header(data []byte, kind byte, limit int) (n, width int, err error) {
	const maxDigits = 10
	if len(data) > 0 && data[0] != kind {
		return 0, 0, fmt.Errorf("expected %q, got %q", kind, data[:1])
	}
	for i := 1; i < len(data); i++ {
		switch b := data[i]; {
		case '0' <= b && b <= '9' && i <= maxDigits:
			if n = 10*n + int(b-'0'); n > limit {
				return 0, 0, fmt.Errorf("the length after %q is over the limit of %d", kind, limit)
			}
		case b == '\r' && i > 1 && i+1 == len(data):
		case b == '\r' && i > 1 && data[i+1] == '\n':
			return n, i + 2, nil
		default:
			return 0, 0, fmt.Errorf("invalid length after %q", kind)
		}
	}
	return 0, 0, nil
}

// inline parses what people type: `SET greeting "hello, world\n"` and a newline.
func (p *parser) inline(in *codec.Input) (err error) {
	end := in.Index("\n")
	whole := end >= 0 || in.AtEOF()
	if end < 0 {
		end = len(in.Bytes())
	}
	if end > maxInline {
		return fmt.Errorf("the line is over the limit of %d bytes", maxInline)
	}
	if !whole {
		return nil
	}
	for line := in.Next(end + 1); len(line) > 0 && err == nil; {
		if isSpace(line[0]) {
			line = line[1:]
			continue
		}
		if len(p.command.args) == maxArgs {
			return fmt.Errorf("the line is over the limit of %d words", maxArgs)
		}
		var word []byte
		word, line, err = cutWord(line)
		p.command.args = append(p.command.args, word)
	}
	return err
}

func isSpace(b byte) bool { return b == ' ' || b == '\t' || b == '\r' || b == '\n' }

// cutWord takes a word that is bare, 'quoted' or "quoted, with escapes".
func cutWord(line []byte) (word, rest []byte, err error) {
	quote := line[0]
	if quote != '"' && quote != '\'' {
		end := 1
		for end < len(line) && !isSpace(line[end]) {
			end++
		}
		return line[:end], line[end:], nil
	}
	for rest = line[1:]; len(rest) > 0 && rest[0] != quote; {
		b, width := rest[0], 1
		if b == '\\' && len(rest) > 1 && (quote == '"' || rest[1] == quote) {
			b, width = unescape(rest)
		}
		word, rest = append(word, b), rest[width:]
	}
	if len(rest) == 0 || len(rest) > 1 && !isSpace(rest[1]) {
		return nil, nil, errors.New("unbalanced quotes in request")
	}
	return word, rest[1:], nil
}

func unescape(escape []byte) (b byte, width int) {
	if escape[1] == 'x' && len(escape) >= 4 {
		if n, err := strconv.ParseUint(string(escape[2:4]), 16, 8); err == nil {
			return byte(n), 4
		}
	}
	if i := bytes.IndexByte([]byte("nrtba"), escape[1]); i >= 0 {
		return "\n\r\t\b\a"[i], 2
	}
	return escape[1], 2
}
