package pipepool

import (
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// pipeMaker counts the pipes that are open.
type pipeMaker struct {
	io.Reader
	open int
}

func (m *pipeMaker) NewPipe() (io.ReadCloser, error) {
	m.open++
	return m, nil
}

func (m *pipeMaker) Close() error {
	m.open--
	return nil
}

func TestPipesAreBoundedReusedOnlyWhenEmptyAndAllClosed(t *testing.T) {
	var pool Pool
	maker := &pipeMaker{}
	for range maxPipes {
		require.NotNil(t, pool.Get(maker.NewPipe))
	}
	assert.Nil(t, pool.Get(maker.NewPipe))

	pool.Put(maker, true)
	require.NotNil(t, pool.Get(maker.NewPipe))
	assert.Equal(t, maxPipes, maker.open)
	pool.Put(maker, false)
	assert.Equal(t, maxPipes-1, maker.open)
	require.NotNil(t, pool.Get(maker.NewPipe), "a closed pipe makes room for another")

	for range maxPipes {
		pool.Put(maker, true)
	}
	pool.Close()
	assert.Zero(t, maker.open)
}
