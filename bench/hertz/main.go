// Command hertz is the benchmarks' HTTP server on Hertz. It is a module of its own,
// outside the workspace, so that only a run of its rows builds its many dependencies.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"

	"github.com/cloudwego/hertz/pkg/app"
	"github.com/cloudwego/hertz/pkg/app/server"
	"github.com/cloudwego/hertz/pkg/common/hlog"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:0", "`host:port` to listen on")
	flag.Parse()
	listener, err := net.Listen("tcp", *addr)
	if err != nil {
		log.Fatal(err)
	}
	hlog.SetLevel(hlog.LevelError)
	hertz, body := server.New(server.WithListener(listener)), []byte("Hello, World!")
	hertz.GET("/", func(_ context.Context, c *app.RequestContext) { c.Data(200, "text/plain", body) })
	fmt.Println("listening on", listener.Addr())
	log.Fatal(hertz.Run())
}
