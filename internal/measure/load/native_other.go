//go:build !linux

package load

func newNativeEngine(cfg Config, s *script) engine { return newGoroutineEngine(cfg, s) }
