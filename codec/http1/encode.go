// This file owns the writing of heads.

package http1

import (
	"cmp"
	"strconv"
	"sync/atomic"
	"time"
)

// terms are what a request says about the response that it can take.
type terms struct {
	headOnly bool // the method is HEAD
	connect  bool
	upgrade  bool // the request has both Upgrade and "Connection: upgrade"
	http10   bool
	close    bool // the connection ends after this exchange
}

func (t terms) maySwitch() bool { return t.upgrade || t.connect }

func (t terms) switchedBy(status int) bool { return status == 101 || t.connect && status/100 == 2 }

func statusAllowsBody(status int) bool { return status >= 200 && status != 204 && status != 304 }

// fieldSummary says which fields, and which options of Connection, a header has.
type fieldSummary struct {
	host, date, upgrade             bool
	close, keepAlive, upgradeListed bool
}

func appendFields(b []byte, h *Header) (_ []byte, seen fieldSummary, err error) {
	for i := range h.fields {
		f := &h.fields[i]
		switch f.kind {
		case fieldInvalid:
			return b, seen, h.check()
		case fieldContentLength, fieldTransferEncoding:
			continue
		case fieldHost:
			seen.host = true
		case fieldDate:
			seen.date = true
		case fieldUpgrade:
			seen.upgrade = true
		case fieldConnection:
			seen.close = seen.close || listHas(h.value(f), "close")
			seen.keepAlive = seen.keepAlive || listHas(h.value(f), "keep-alive")
			seen.upgradeListed = seen.upgradeListed || listHas(h.value(f), "upgrade")
		}
		// Only a colon and blanks lie between a name and its value, so one copy serves.
		b = append(append(b, h.text[f.name:f.valueEnd]...), "\r\n"...)
	}
	return b, seen, nil
}

// appendFraming appends the field that announces a body of that length.
func appendFraming(b []byte, length int64) ([]byte, framer) {
	if length < 0 {
		return append(b, "Transfer-Encoding: chunked\r\n"...), framer{framing: framingChunked}
	}
	b = strconv.AppendInt(append(b, "Content-Length: "...), length, 10)
	return append(b, "\r\n"...), framer{remaining: length}
}

// responseLine is the part of an outbound response head that is not fields.
type responseLine struct {
	status int
	reason string
	length int64
	date   []byte // the value of Date, unless the fields have one
}

// appendResponse appends a response head. It sets asked.close if the connection
// must end after the response.
func appendResponse(b []byte, line responseLine, h *Header, asked *terms) (_ []byte, f framer, err error) {
	switch status := line.status; {
	case status == 200 && line.reason == "":
		b = append(b, "HTTP/1.1 200 OK\r\n"...)
	case status < 100 || status > 999 || !isFieldValue(line.reason):
		return b, f, invalid("%d %q is not a status", status, line.reason)
	case status == 101 && !asked.upgrade:
		return b, f, errUnaskedUpgrade
	default:
		line.reason = cmp.Or(line.reason, statusTexts[status])
		if line.reason == "" {
			line.reason = "status code " + strconv.Itoa(status)
		}
		b = append(strconv.AppendInt(append(b, "HTTP/1.1 "...), int64(status), 10), ' ')
		b = append(append(b, line.reason...), "\r\n"...)
	}
	b, seen, err := appendFields(b, h)
	switch {
	case err != nil:
		return b, f, err
	case line.status == 101 && !seen.upgrade:
		return b, f, errUnnamedUpgrade
	case line.status == 101 && !seen.upgradeListed:
		b = append(b, "Connection: Upgrade\r\n"...)
	}
	if line.status < 200 || asked.switchedBy(line.status) {
		return append(b, "\r\n"...), f, nil
	}
	if !seen.date {
		b = append(append(append(b, "Date: "...), line.date...), "\r\n"...)
	}
	switch {
	case !statusAllowsBody(line.status):
	case line.length >= 0 || !asked.http10 && !asked.headOnly:
		b, f = appendFraming(b, line.length)
	case !asked.headOnly:
		f.framing, asked.close = framingUntilClose, true
	}
	if asked.headOnly {
		f.framing = framingOmitted
	}
	// A refused CONNECT ends the connection, since the bytes behind it may have been meant
	// for the tunnel and must not be taken for requests (RFC 9931).
	asked.close = asked.close || seen.close || asked.connect
	switch {
	case asked.close && !seen.close:
		b = append(b, "Connection: close\r\n"...)
	case asked.http10 && !asked.close && !seen.keepAlive:
		b = append(b, "Connection: keep-alive\r\n"...)
	}
	return append(b, "\r\n"...), f, nil
}

// appendRefusal appends a whole response that explains a fault and ends the connection.
func appendRefusal(b []byte, fault *ProtocolError, asked terms, now time.Time) []byte {
	status, fields, body := explain(fault)
	asked.close = true
	b, _, _ = appendResponse(b, responseLine{status: status, length: int64(len(body)), date: dateValue(now)}, fields, &asked) // every part is valid
	if asked.headOnly {
		return b
	}
	return append(b, body...)
}

// dateField is the value of the Date field for one second.
type dateField struct {
	second int64
	value  []byte
}

var latestDate atomic.Pointer[dateField]

// dateValue formats the date once a second, for all loops.
func dateValue(now time.Time) []byte {
	date := latestDate.Load()
	if date == nil || date.second != now.Unix() {
		date = &dateField{now.Unix(), now.UTC().AppendFormat(nil, "Mon, 02 Jan 2006 15:04:05 GMT")}
		latestDate.Store(date)
	}
	return date.value
}
