//go:build !linux

package load

func newNativeEngine(cfg Config, newDialogue func() dialogue) engine {
	return newGoroutineEngine(cfg, newDialogue)
}
