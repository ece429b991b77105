package bytepool

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEverySizeGetsTheSmallestClassThatHoldsIt(t *testing.T) {
	for size := MinSize + 1; size <= MaxSize; size++ {
		class := classOf(size)
		if got := capacityOf(class); got < size || capacityOf(class-1) >= size || got > size+size/4 {
			t.Fatalf("%d bytes get class %d, of %d bytes", size, class, got)
		}
	}
	require.Equal(t, classes-1, classOf(MaxSize))
	require.Equal(t, MinSize, cap(Get(0).Data))
}

func TestBuffersComeBackEmptyAndLargeEnough(t *testing.T) {
	for _, size := range []int{0, 1, 65, 4096, MaxSize, MaxSize + 1} {
		Copy(make([]byte, size)).Release()
		b := Get(size)
		require.Empty(t, b.Data)
		require.GreaterOrEqual(t, cap(b.Data), size)
	}
}

func TestASliceOfNoClassIsNotPooled(t *testing.T) {
	(&Buffer{Data: make([]byte, 0, 1000)}).Release()
	require.Equal(t, 1024, cap(Get(1024).Data))
}
