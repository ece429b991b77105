//go:build servers && linux

// Command nbio is the benchmarks' server on nbio.
package main

import (
	"context"

	"github.com/lesismal/nbio"

	"github.com/gyre/gyre/internal/tools/measure/served"
)

func main() { served.Main(listen) }

func listen(spec served.Spec) (served.Server, error) {
	engine := nbio.NewEngine(nbio.Config{Network: "tcp4", Addrs: []string{spec.Addr}, NPoller: spec.Loops})
	// A failed Write closes the connection, so its error needs no handling.
	switch spec.Program {
	case served.Echo:
		engine.OnData(func(c *nbio.Conn, data []byte) { _, _ = c.Write(data) })
	case served.Frames:
		engine.OnData(func(c *nbio.Conn, data []byte) {
			held, _ := c.Session().([]byte)
			held = append(held, data...)
			for size := served.FrameSize(held); size <= len(held); size = served.FrameSize(held) {
				_, _ = c.Write(held[:served.FrameHeader])
				held = held[size:]
			}
			c.SetSession(held)
		})
	case served.Panic:
		engine.OnData(func(c *nbio.Conn, data []byte) {
			served.PanicIfAsked(data)
			_, _ = c.Write(data)
		})
	case served.Dump, served.Spill:
		engine.OnData(func(c *nbio.Conn, _ []byte) {
			_, _ = c.Write(served.DumpBytes())
			if spec.Program == served.Dump {
				_ = c.Close()
			}
		})
	default:
		return served.Server{}, spec.Unsupported()
	}
	if err := engine.Start(); err != nil {
		return served.Server{}, err
	}
	return served.Server{Addr: engine.Addrs[0], Stop: func() error { return engine.Shutdown(context.Background()) }}, nil
}
