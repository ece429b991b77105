package core

// A Key names an attribute of type T that any channel may carry. Keys are told
// apart by identity. Any goroutine may call their methods.
type Key[T any] struct{ name string }

// NewKey returns a new key. The name is only for people.
func NewKey[T any](name string) *Key[T] { return &Key[T]{name: name} }

// attribute is a link of a list that is copied rather than changed, so that
// readers need no lock.
type attribute struct {
	key, value any
	next       *attribute
}

// String returns the key's name.
func (k *Key[T]) String() string { return k.name }

// Get returns the channel's value for the key, and whether it has one.
func (k *Key[T]) Get(ch *Channel) (value T, ok bool) {
	for a := ch.attributes.Load(); a != nil; a = a.next {
		if a.key == any(k) {
			value, _ = a.value.(T)
			return value, true
		}
	}
	return value, false
}

// Set gives the channel a value for the key.
func (k *Key[T]) Set(ch *Channel, value T) {
	for {
		old := ch.attributes.Load()
		list := &attribute{key: k, value: value}
		for a := old; a != nil; a = a.next {
			if a.key != any(k) {
				list = &attribute{key: a.key, value: a.value, next: list}
			}
		}
		if ch.attributes.CompareAndSwap(old, list) {
			return
		}
	}
}
