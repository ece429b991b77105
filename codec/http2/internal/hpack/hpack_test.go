package hpack

import (
	"bytes"
	"encoding/hex"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	oracle "golang.org/x/net/http2/hpack"
)

func fieldsOf(b *Block) (fields []oracle.HeaderField) {
	for i := range b.Len() {
		name, value := b.At(i)
		fields = append(fields, oracle.HeaderField{Name: string(name), Value: string(value), Sensitive: b.Sensitive(i)})
	}
	return fields
}

// randomFields repeats names and values often enough to fill tables and to hit them.
func randomFields(r *rand.Rand) (fields []oracle.HeaderField) {
	for range 1 + r.IntN(12) {
		known := static[1+r.IntN(len(static)-1)]
		f := oracle.HeaderField{Name: known.name, Value: known.value, Sensitive: r.IntN(10) == 0}
		if r.IntN(3) == 0 {
			f.Name = "x-" + strings.Repeat("n", r.IntN(5))
		}
		switch r.IntN(8) {
		case 0, 1, 2:
			f.Value = strings.Repeat("value", r.IntN(6))
		case 3:
			noise := make([]byte, r.IntN(300))
			for i := range noise {
				noise[i] = byte(r.Uint32())
			}
			f.Value = string(noise)
		case 4:
			f.Value = strings.Repeat("a", r.IntN(2)*r.IntN(5000))
		}
		fields = append(fields, f)
	}
	return fields
}

func TestDecodesWhatXNetEncodes(t *testing.T) {
	for seed := range uint64(40) {
		r := rand.New(rand.NewPCG(seed, 1))
		var wire bytes.Buffer
		var decoder Decoder
		var block Block
		encoder := oracle.NewEncoder(&wire)
		for range 60 {
			for r.IntN(12) == 0 {
				encoder.SetMaxDynamicTableSize(r.Uint32N(TableSize + 1))
			}
			fields := randomFields(r)
			for _, f := range fields {
				require.NoError(t, encoder.WriteField(f))
			}
			// A block over the limit loses its last fields, and must not spoil later blocks.
			limit, size, kept := r.IntN(8000), 0, []oracle.HeaderField(nil)
			for _, f := range fields {
				size += int(f.Size())
				if size <= limit {
					kept = append(kept, f)
				}
			}
			require.NoError(t, decoder.Decode(&block, wire.Next(wire.Len()), limit), "seed %d", seed)
			require.Equal(t, kept, fieldsOf(&block), "seed %d", seed)
			require.EqualValues(t, size, block.Size())
		}
	}
}

func TestXNetDecodesWhatIsEncoded(t *testing.T) {
	for seed := range uint64(40) {
		r := rand.New(rand.NewPCG(seed, 2))
		var encoder Encoder
		var block Block
		decoder := oracle.NewDecoder(TableSize, nil)
		for range 60 {
			if r.IntN(12) == 0 {
				if r.IntN(2) == 0 {
					encoder.SetLimit(0) // x/net takes a second update only if the first has emptied the table.
				}
				limit := r.Uint32N(2 * TableSize)
				encoder.SetLimit(limit)
				decoder.SetAllowedMaxDynamicTableSize(limit)
			}
			fields := randomFields(r)
			block.Reset()
			for _, f := range fields {
				Add(&block, strings.ToUpper(f.Name), f.Value, f.Sensitive)
			}
			got, err := decoder.DecodeFull(encoder.Append(nil, &block))
			require.NoError(t, err, "seed %d", seed)
			require.Len(t, got, len(fields))
			for i, f := range fields {
				f.Sensitive = f.Sensitive || strings.HasSuffix(f.Name, "authorization") || strings.HasSuffix(f.Name, "cookie") && len(f.Value) < 20
				require.Equal(t, f, got[i], "seed %d", seed)
			}
		}
	}
}

func TestRepeatedFieldsTakeAByteAndNoAllocation(t *testing.T) {
	var encoder Encoder
	var decoder Decoder
	var sent, received Block
	Add(&sent, ":status", "200", false)
	Add(&sent, "content-type", "text/plain", false)
	Add(&sent, "x-served-by", "somebody", false)
	var wire []byte
	allocations := testing.AllocsPerRun(10, func() {
		wire = encoder.Append(wire[:0], &sent)
		assert.NoError(t, decoder.Decode(&received, wire, 1000))
	})
	assert.Zero(t, allocations)
	assert.Len(t, wire, 3)
	assert.Equal(t, fieldsOf(&sent), fieldsOf(&received))
}

func TestBadBlocks(t *testing.T) {
	for text, want := range map[string]error{
		"80": errIndex, "be": errIndex, "7e00": errIndex, "ff": errCut, "ffffffffff01": errInteger,
		"00": errCut, "000161": errCut, "0105ab": errCut, "8220": errLateResize, "202020": errLateResize, "3fe21f": errTableSize,
		"0184ffffffff": errHuffman, "01821fff": errHuffman, "018118": errHuffman,
	} {
		p, err := hex.DecodeString(text)
		require.NoError(t, err)
		assert.Equal(t, want, new(Decoder).Decode(new(Block), p, 1000), text)
	}
}

func TestAnEntryMayNameTheOneThatItEvicts(t *testing.T) {
	var decoder Decoder
	var block Block
	require.NoError(t, decoder.Decode(&block, []byte("\x3f\x09\x40\x03abc\x01x\x7e\x01y\xbe"), 1000))
	assert.Equal(t, []oracle.HeaderField{{Name: "abc", Value: "x"}, {Name: "abc", Value: "y"}, {Name: "abc", Value: "y"}}, fieldsOf(&block))
	assert.Equal(t, errIndex, decoder.Decode(&block, []byte{0xbf}, 1000))
}

// FuzzDecoder compares the decoder with x/net's, over two blocks of one connection.
func FuzzDecoder(f *testing.F) {
	f.Add([]byte("\x82\x86\x84\x41\x8c\xf1\xe3\xc2\xe5\xf2\x3a\x6b\xa0\xab\x90\xf4\xff"), []byte("\x82\xbe\x58\x08no-cache"))
	f.Add([]byte("\x3f\x09\x40\x03abc\x01x\x7e\x01y"), []byte("\x20\x3f\x20\x10\x01a\x01b"))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		var decoder Decoder
		var block Block
		theirs := oracle.NewDecoder(TableSize, nil)
		for _, p := range [][]byte{first, second} {
			err := decoder.Decode(&block, p, 1<<30)
			want, theirErr := theirs.DecodeFull(p)
			// x/net takes longer integers, and judges size updates by whether its table is empty.
			if err == errInteger || err == errLateResize || theirErr != nil && strings.Contains(theirErr.Error(), "MUST occur at the beginning") {
				return
			}
			require.Equal(t, theirErr == nil, err == nil, "ours: %v; x/net: %v", err, theirErr)
			if err != nil {
				return
			}
			require.Equal(t, want, fieldsOf(&block))
		}
	})
}

func TestKnownNames(t *testing.T) {
	for text, known := range map[string]Name{
		":authority": Authority, ":method": Method, ":path": Path, ":scheme": Scheme, ":status": Status, "content-length": ContentLength,
		"cookie": Cookie, "date": Date, "host": Host, "transfer-encoding": TransferEncoding, "hose": 0, "": 0,
	} {
		assert.Equal(t, known, nameOf([]byte(text)), text)
	}
}

func TestTheWorkForABlockIsBoundedByItsSize(t *testing.T) {
	longName := "\x40\x7f\xe9\x06" + strings.Repeat("n", 1000) + "\x00"
	var block Block
	require.NoError(t, new(Decoder).Decode(&block, []byte(longName+strings.Repeat("\xbe", 10_000)), 2000))
	assert.Less(t, block.Cap(), 4000)
	assert.Equal(t, errInflates, new(Decoder).Decode(&block, []byte(longName+strings.Repeat("\x7e\x00", 10_000)), 2000))
}
