package testenv

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTimeScale(t *testing.T) {
	for setting, want := range map[string]float64{"": 1, "10": 10, " 0.2 ": 0.2} {
		t.Setenv(TimeScaleVariable, setting)
		scale, err := TimeScale()
		require.NoError(t, err)
		assert.Equal(t, want, scale)
	}
	for _, setting := range []string{"0", "-1", "ten", "NaN", "Inf", "1e30"} {
		t.Setenv(TimeScaleVariable, setting)
		_, err := TimeScale()
		assert.ErrorContains(t, err, TimeScaleVariable)
	}
}
