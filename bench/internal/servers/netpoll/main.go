//go:build servers && linux && (amd64 || arm64)

// Command netpoll is the benchmarks' server on netpoll, which does not build on 32-bit systems.
package main

import (
	"context"
	"errors"
	"log"

	"github.com/cloudwego/netpoll"

	"github.com/gyre/gyre/internal/tools/measure/served"
)

func main() { served.Main(listen) }

func listen(spec served.Spec) (served.Server, error) {
	switch spec.Program {
	case served.Echo, served.Panic, served.Dump, served.Spill, served.Frames:
	default:
		return served.Server{}, spec.Unsupported()
	}
	if err := netpoll.Configure(netpoll.Config{PollerNum: spec.Loops}); err != nil {
		return served.Server{}, err
	}
	listener, err := netpoll.CreateListener("tcp", spec.Addr)
	if err != nil {
		return served.Server{}, err
	}
	loop, err := netpoll.NewEventLoop(func(_ context.Context, c netpoll.Connection) error { return answer(spec.Program, c) })
	if err != nil {
		return served.Server{}, err
	}
	go func() {
		if err := loop.Serve(listener); err != nil {
			log.Print(err)
		}
	}()
	return served.Server{Addr: listener.Addr().String(), Stop: func() error { return loop.Shutdown(context.Background()) }}, nil
}

func answer(program served.Program, c netpoll.Connection) error {
	if program == served.Frames {
		return answerFrame(c)
	}
	in, out := c.Reader(), c.Writer()
	data, err := in.Next(in.Len())
	if err != nil {
		return err
	}
	switch program {
	case served.Panic:
		served.PanicIfAsked(data)
	case served.Dump, served.Spill:
		data = served.DumpBytes()
	}
	if _, err := out.WriteBinary(data); err != nil {
		return err
	}
	// Large writes are not copied, so the input is released only after the flush.
	err = errors.Join(out.Flush(), in.Release())
	if program == served.Dump {
		return errors.Join(err, c.Close())
	}
	return err
}

// answerFrame waits for the rest of the frame, as netpoll's handlers may.
func answerFrame(c netpoll.Connection) error {
	in := c.Reader()
	header, err := in.Peek(served.FrameHeader)
	if err != nil {
		return err
	}
	frame, err := in.Next(served.FrameSize(header))
	if err != nil {
		return errors.Join(err, c.Close())
	}
	_, err = c.Write(frame[:served.FrameHeader])
	return errors.Join(err, in.Release())
}
