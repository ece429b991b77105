package sendqueue

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// source is an item whose bytes the test supplies, as a file would.
type source struct {
	data []byte
	live *int
}

func (s *source) Release() { *s.live-- }

func TestAnyMixOfEntriesComesOutInOrder(t *testing.T) {
	for seed := range uint8(60) {
		stream := rand.NewChaCha8([32]byte{seed})
		random, c := rand.New(stream), &Cache{KeepsSpare: seed%2 == 0}
		var q Queue
		var want, got []byte
		live := 0
		send := func(room int) {
			if first := q.First(); first.Data == nil {
				file := first.Item.(*source).data
				copy(q.Load(c, int(min(q.Left(), 1000))), file[len(file)-int(q.After(q.First()).end-q.sent):])
			}
			vector, size := q.Gather(nil)
			got = append(got, bytes.Join(vector, nil)[:min(size, room)]...)
			q.Consume(c, min(size, room))
		}
		for range 100 {
			p := make([]byte, 1+random.IntN(1<<random.IntN(17)))
			_, _ = stream.Read(p)
			want = append(want, p...)
			switch random.IntN(6) {
			case 0:
				live++
				q.Refer(c, &source{live: &live}, p, int64(len(p)))
			case 1:
				live++
				q.Refer(c, &source{p, &live}, nil, int64(len(p)))
			default:
				q.Append(c, p, 0)
			}
			for random.IntN(2) == 0 && !q.Empty() {
				send(random.IntN(1 << random.IntN(18)))
			}
			var memory int64
			for e := q.First(); e != nil; e = q.After(e) {
				memory += e.memory()
			}
			require.Equal(t, []int64{int64(len(want)), int64(len(got)), memory}, []int64{q.Written(), q.Sent(), q.Memory()}, "seed %d", seed)
		}
		for !q.Empty() {
			send(MaxOffer)
		}
		require.True(t, bytes.Equal(want, got), "seed %d", seed)
		require.Zero(t, live, "seed %d: items that were not released", seed)
	}
}

func TestPinnedBytesAreNeitherMovedNorReused(t *testing.T) {
	var q Queue
	c := &Cache{KeepsSpare: true}
	q.Append(c, []byte("in the kernel's hands"), 0)
	lent, _ := q.Gather(nil)
	q.Pin(true)
	q.Append(c, make([]byte, 1000), 0)
	assert.Same(t, &lent[0][0], &q.First().Data[0])
	q.Clear(c)
	q.Append(c, []byte("another channel's bytes"), 0)
	assert.Equal(t, "in the kernel's hands", string(lent[0]))
}

func TestADatagramIsOnePosition(t *testing.T) {
	var q Queue
	c, live := &Cache{}, 3
	for _, text := range []string{"one", "", "three"} {
		q.AppendDatagram(c, &source{live: &live}, [][]byte{[]byte(text), []byte(text)}, 2*len(text))
	}
	q.Consume(c, 2)
	assert.Equal(t, "threethree", string(q.First().Data))
	assert.Equal(t, []int64{2, 3, 1}, []int64{q.Sent(), q.Written(), int64(live)})
}

func TestMarksAreReachedInOrder(t *testing.T) {
	var m Marks[string]
	m.Add(5, "first")
	m.Add(9, "second")
	_, early := m.Reached(4)
	first, _ := m.Reached(8)
	_, second := m.Reached(8)
	assert.Equal(t, []any{false, "first", false, 1}, []any{early, first, second, m.Len()})
}

func TestACacheKeepsBoundedSpares(t *testing.T) {
	for size, want := range map[int]int{64: maxSpares, MaxChunk: 1} {
		c := &Cache{KeepsSpare: true}
		var taken []*Entry
		for range 2 * maxSpares {
			taken = append(taken, c.buffered(size))
		}
		for _, e := range taken {
			c.free(e)
		}
		kept := 0
		for e := c.spare; e != nil; e = e.next {
			kept++
		}
		require.Equal(t, want, kept, "buffers of %d bytes", size)
		require.Equal(t, kept, c.spares)
	}
}
