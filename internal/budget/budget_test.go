package budget

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// accounts is a policy whose holders are accounts.
type accounts struct {
	all      []*Account
	searches int
	chosen   map[*Account]bool
	evicted  []*Account
}

func (p *accounts) Candidates() []*Account             { p.searches++; return p.all }
func (*accounts) Standing(a *Account) (Instant, int64) { return a.Standing() }
func (p *accounts) Evict(a *Account, _ int64)          { p.evicted = append(p.evicted, a) }

func (p *accounts) Choose(a *Account) bool {
	was := p.chosen[a]
	p.chosen[a] = true
	return !was
}

func at(now Instant) func() Instant { return func() Instant { return now } }

func TestTheHolderThatHasStalledLongestGoesFirst(t *testing.T) {
	prompt, stalled := &Account{}, &Account{}
	p := &accounts{all: []*Account{prompt, stalled}, chosen: map[*Account]bool{}}
	b := New(100, p)
	b.Count(prompt, 90, at(1))
	b.Count(stalled, 50, at(2))
	b.Count(prompt, -1, at(3))
	assert.True(t, b.Enforce())
	assert.Same(t, stalled, p.evicted[0])
	assert.Len(t, p.evicted, 1)

	resumed := false
	b.AfterCrowding(func() { resumed = true })
	assert.False(t, resumed, "the victim still holds its memory")
	b.Close(stalled)
	b.Evicted(50)
	b.Count(stalled, 10, at(4))
	assert.True(t, resumed)
	assert.EqualValues(t, 89, b.Used())
}

func TestABudgetSearchesAgainOnlyForANewHolder(t *testing.T) {
	p := &accounts{}
	b := New(1, p)
	b.Charge(100) // as by writes that wait for a blocked loop
	b.NoteHolder(true)
	for range 10 {
		assert.False(t, b.Enforce())
	}
	assert.Equal(t, 1, p.searches)
	b.NoteHolder(true)
	b.Enforce()
	assert.Equal(t, 2, p.searches)
}

// Another goroutine may search in the middle of Count. Reading the clock is the slowest step
// of that call, so the test looks at that moment.
func TestAnAccountThatBeginsToHoldNeverLooksLongStalled(t *testing.T) {
	b, a := New(1<<20, &accounts{}), &Account{}
	for now := Instant(1000); now <= 2000; now += 1000 {
		look := func() Instant {
			if since, holds := a.Standing(); holds > 0 {
				assert.Equal(t, now, since)
			}
			return now
		}
		b.Count(a, 100, look)
		assert.EqualValues(t, 1, b.holders.Load())
		look()
		b.Count(a, -100, look)
		assert.Zero(t, b.holders.Load())
	}
}

func TestSharedBytesCountOnceAndForgetTotalsThatHaveEnded(t *testing.T) {
	var shared Shared
	for range 3 {
		total := &Total{}
		shared.In(total, 10).Hold()
		shared.In(total, 10).Hold()
		shared.In(total, 10).Release()
		assert.EqualValues(t, 10, total.Used())
		shared.In(total, 10).Release()
		assert.Zero(t, total.Used())
		total.End()
	}
	assert.Len(t, *shared.shares.Load(), 1)
}
