package core

import (
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// pipeMaker counts the pipes that are open.
type pipeMaker struct {
	Splicer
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
	var pool pipePool
	maker := &pipeMaker{}
	for range maxPipes {
		require.NotNil(t, pool.get(maker))
	}
	assert.Nil(t, pool.get(maker))

	pool.put(maker, true)
	require.NotNil(t, pool.get(maker))
	assert.Equal(t, maxPipes, maker.open)
	pool.put(maker, false)
	assert.Equal(t, maxPipes-1, maker.open)
	require.NotNil(t, pool.get(maker), "a closed pipe makes room for another")

	for range maxPipes {
		pool.put(maker, true)
	}
	pool.close()
	assert.Zero(t, maker.open)
}
