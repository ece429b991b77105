package sendqueue

// Marks are futures, each waiting for the output to be sent up to a position.
type Marks[F any] struct{ waiting []mark[F] }

type mark[F any] struct {
	position int64
	future   F
}

// Add makes future wait for a position, which must not be before that of any future added earlier.
func (m *Marks[F]) Add(position int64, future F) {
	m.waiting = append(m.waiting, mark[F]{position, future})
}

// Len returns how many futures wait.
func (m *Marks[F]) Len() int { return len(m.waiting) }

// After returns the first position past sent that a future waits for, if any.
func (m *Marks[F]) After(sent int64) (position int64, ok bool) {
	for _, waiting := range m.waiting {
		if waiting.position > sent {
			return waiting.position, true
		}
	}
	return 0, false
}

// Reached removes and returns the oldest future, if sent has reached its position.
func (m *Marks[F]) Reached(sent int64) (future F, ok bool) {
	if len(m.waiting) == 0 || m.waiting[0].position > sent {
		return future, false
	}
	future, m.waiting[0] = m.waiting[0].future, mark[F]{}
	m.waiting = m.waiting[1:]
	if len(m.waiting) == 0 {
		m.waiting = nil
	}
	return future, true
}
