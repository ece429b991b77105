package websocket

// This file owns the negotiation of permessage-deflate (RFC 7692, section 7.1).

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const (
	deflateName   = "permessage-deflate"
	minWindowBits = 8
	maxWindowBits = 15
)

// deflateTerms are the parameters of an offer or of an agreement.
type deflateTerms struct {
	server, client directionTerms
}

// directionTerms are the parameters that restrict the compressor of one side.
type directionTerms struct {
	noTakeover bool  // each message starts with an empty window
	limited    bool  // max_window_bits was named, perhaps without a value
	windowBits uint8 // zero if no value was given
}

func (d directionTerms) window() uint8 {
	if d.windowBits == 0 {
		return maxWindowBits
	}
	return d.windowBits
}

func (t deflateTerms) String() string {
	return deflateName + t.server.parameters("server") + t.client.parameters("client")
}

func (d directionTerms) parameters(side string) (text string) {
	if d.noTakeover {
		text += "; " + side + "_no_context_takeover"
	}
	if d.limited {
		text += "; " + side + "_max_window_bits"
	}
	if d.windowBits != 0 {
		text += "=" + strconv.Itoa(int(d.windowBits))
	}
	return text
}

// splitOutsideQuotes cuts a header's value at each separator that is not part
// of a quoted string. It trims the elements, and leaves out the empty ones.
func splitOutsideQuotes(text string, separator byte) (elements []string) {
	start, quoted := 0, false
	for i := 0; i < len(text); i++ {
		switch {
		case quoted && text[i] == '\\':
			i++
		case text[i] == '"':
			quoted = !quoted
		case text[i] == separator && !quoted:
			elements = append(elements, strings.Trim(text[start:i], " \t"))
			start = i + 1
		}
	}
	elements = append(elements, strings.Trim(text[start:], " \t"))
	return slices.DeleteFunc(elements, func(element string) bool { return element == "" })
}

// parseTerms reads one element of Sec-WebSocket-Extensions.
func parseTerms(element string) (terms deflateTerms, err error) {
	parts := splitOutsideQuotes(element, ';')
	if len(parts) == 0 || !strings.EqualFold(parts[0], deflateName) {
		return terms, fmt.Errorf("the extension %.80q is not %s", element, deflateName)
	}
	for _, parameter := range parts[1:] {
		name, value, hasValue := strings.Cut(parameter, "=")
		side, name, _ := strings.Cut(strings.ToLower(strings.TrimSpace(name)), "_")
		direction := &terms.server
		if side == "client" {
			direction = &terms.client
		}
		valid := side == "client" || side == "server"
		switch {
		case name == "no_context_takeover" && !direction.noTakeover && !hasValue:
			direction.noTakeover = true
		case name == "max_window_bits" && !direction.limited:
			direction.limited, direction.windowBits = true, parseWindowBits(value)
			valid = valid && (direction.windowBits != 0 || !hasValue && side == "client")
		default:
			valid = false
		}
		if !valid {
			return terms, fmt.Errorf("the parameter %.80q of %s is unknown, repeated or invalid", parameter, deflateName)
		}
	}
	return terms, nil
}

// parseWindowBits returns zero for anything but 8 to 15, which may be quoted.
func parseWindowBits(value string) uint8 {
	value = strings.TrimSpace(value)
	if len(value) >= 2 && value[0] == '"' && value[len(value)-1] == '"' {
		value = strings.ReplaceAll(value[1:len(value)-1], `\`, "")
	}
	for bits := minWindowBits; bits <= maxWindowBits; bits++ {
		if value == strconv.Itoa(bits) {
			return uint8(bits)
		}
	}
	return 0
}

// answerOffers returns a server's terms for the first offer that it understands.
func answerOffers(offers string, takeover bool) (terms deflateTerms, agreed bool) {
	for _, offer := range splitOutsideQuotes(offers, ',') {
		terms, err := parseTerms(offer)
		if err != nil {
			continue
		}
		terms.server.noTakeover = terms.server.noTakeover || !takeover
		terms.client.noTakeover = terms.client.noTakeover || !takeover
		terms.client.limited = terms.client.windowBits != 0 // an answer may not name it without a value
		return terms, true
	}
	return deflateTerms{}, false
}

// clientOffer returns a client's offer. It restricts only the client, so that any server
// can accept it.
func clientOffer(takeover bool) deflateTerms {
	return deflateTerms{client: directionTerms{noTakeover: !takeover, limited: true}}
}

// parseAgreement reads a server's Sec-WebSocket-Extensions, which may be empty.
func parseAgreement(answer string) (terms deflateTerms, agreed bool, err error) {
	elements := splitOutsideQuotes(answer, ',')
	switch {
	case len(elements) == 0:
		return terms, false, nil
	case len(elements) > 1:
		return terms, false, fmt.Errorf("%.80q names more than one extension", answer)
	}
	terms, err = parseTerms(elements[0])
	if err == nil && terms.client.limited && terms.client.windowBits == 0 {
		err = fmt.Errorf("client_max_window_bits has no value in %.80q", answer)
	}
	return terms, err == nil, err
}
