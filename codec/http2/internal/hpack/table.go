// Package hpack compresses header fields by RFC 7541.
//
// It takes the Huffman code from x/net, but keeps tables of its own: they hold bytes in one
// piece, so that decoding makes no strings and an idle connection holds little.
package hpack

import "slices"

const (
	// TableSize is the protocol's first size of a dynamic table. Neither table grows past it.
	TableSize = 4096
	// FieldOverhead is what a field counts for besides its name and value.
	FieldOverhead = 32
)

// static is the table of RFC 7541, appendix A. Indexes start at 1.
var static = [...]struct{ name, value string }{
	1: {":authority", ""}, {":method", "GET"}, {":method", "POST"}, {":path", "/"}, {":path", "/index.html"},
	{":scheme", "http"}, {":scheme", "https"}, {":status", "200"}, {":status", "204"}, {":status", "206"},
	{":status", "304"}, {":status", "400"}, {":status", "404"}, {":status", "500"}, {"accept-charset", ""},
	{"accept-encoding", "gzip, deflate"}, {"accept-language", ""}, {"accept-ranges", ""}, {"accept", ""},
	{"access-control-allow-origin", ""}, {"age", ""}, {"allow", ""}, {"authorization", ""}, {"cache-control", ""},
	{"content-disposition", ""}, {"content-encoding", ""}, {"content-language", ""}, {"content-length", ""},
	{"content-location", ""}, {"content-range", ""}, {"content-type", ""}, {"cookie", ""}, {"date", ""},
	{"etag", ""}, {"expect", ""}, {"expires", ""}, {"from", ""}, {"host", ""}, {"if-match", ""},
	{"if-modified-since", ""}, {"if-none-match", ""}, {"if-range", ""}, {"if-unmodified-since", ""},
	{"last-modified", ""}, {"link", ""}, {"location", ""}, {"max-forwards", ""}, {"proxy-authenticate", ""},
	{"proxy-authorization", ""}, {"range", ""}, {"referer", ""}, {"refresh", ""}, {"retry-after", ""},
	{"server", ""}, {"set-cookie", ""}, {"strict-transport-security", ""}, {"transfer-encoding", ""},
	{"user-agent", ""}, {"vary", ""}, {"via", ""}, {"www-authenticate", ""},
}

// A Name is a name of the static table, as its first index there. Any other name is zero.
// It spares comparing a name's text more than once.
type Name uint8

// These are the names that HTTP/2 acts on.
const (
	Authority        Name = 1
	Method           Name = 2
	Path             Name = 4
	Scheme           Name = 6
	Status           Name = 8
	ContentLength    Name = 28
	Cookie           Name = 32
	Date             Name = 33
	Host             Name = 38
	TransferEncoding Name = 57
)

// nameAt has the Name of each static index, and namesByLength lists the Names by their length.
var nameAt, namesByLength = func() (at [len(static)]Name, byLength [28][]Name) {
	for index := 1; index < len(static); index++ {
		name := static[index].name
		if name == static[index-1].name {
			at[index] = at[index-1]
		} else {
			at[index] = Name(index)
			byLength[len(name)] = append(byLength[len(name)], Name(index))
		}
	}
	return at, byLength
}()

func nameOf(text []byte) Name {
	if len(text) < len(namesByLength) {
		for _, known := range namesByLength[len(text)] {
			if name := static[known].name; name[len(name)-1] == text[len(text)-1] && name == string(text) {
				return known
			}
		}
	}
	return 0
}

// firstDynamic is the index of a dynamic table's newest entry.
const firstDynamic = len(static)

// A table is a dynamic table. Its zero value is empty, and has the size TableSize.
type table struct {
	text    []byte  // the names and values, oldest first
	entries []entry // oldest first
	cut     uint16  // how much smaller than TableSize the table must stay
}

// An entry locates a field in its table's text.
type entry struct {
	name, value, end uint16
	known            Name
}

func (t *table) limit() int { return TableSize - int(t.cut) }

func (t *table) resize(limit int) {
	t.cut = uint16(TableSize - limit)
	t.evict(0)
}

// add inserts a field that does not lie in the table's own text. One that is larger than
// the table empties it.
func (t *table) add(known Name, name, value []byte) {
	size := len(name) + len(value) + FieldOverhead
	t.evict(size)
	if size > t.limit() {
		return
	}
	start := len(t.text)
	end := start + len(name) + len(value)
	if end > cap(t.text) {
		t.text = append(make([]byte, 0, min(max(end+end/2, 64), TableSize)), t.text...)
	}
	t.text = append(append(t.text, name...), value...)
	t.entries = append(t.entries, entry{uint16(start), uint16(start + len(name)), uint16(end), known})
}

// evict drops the oldest entries until there is that much room, or none is left.
func (t *table) evict(room int) {
	excess := len(t.text) + len(t.entries)*FieldOverhead + room - t.limit()
	count, bytes := 0, uint16(0)
	for count < len(t.entries) && int(bytes)+count*FieldOverhead < excess {
		bytes = t.entries[count].end
		count++
	}
	if count == 0 {
		return
	}
	t.text = t.text[:copy(t.text, t.text[bytes:])]
	t.entries = slices.Delete(t.entries, 0, count)
	for i, e := range t.entries {
		t.entries[i] = entry{e.name - bytes, e.value - bytes, e.end - bytes, e.known}
	}
}
