package main

import (
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/examples/internal/servertest"
	"github.com/gyre/gyre/looptest"
)

func TestMain(m *testing.M) { servertest.Main(m) }

func array(args ...string) string {
	text := fmt.Sprintf("*%d\r\n", len(args))
	for _, arg := range args {
		text += bulk(arg)
	}
	return text
}

func bulk(s string) string { return fmt.Sprintf("$%d\r\n%s\r\n", len(s), s) }

func ask(ch *looptest.Channel, request string) string {
	ch.FeedString(request)
	return string(ch.Output())
}

// answers returns what a new server answers, however the input is split.
func answers(t testing.TB, input string) string {
	t.Helper()
	outcome := looptest.CheckSplits(t, []byte(input), func(ch *core.Channel) error { return serve(newStore(maxMemory))(ch) })
	return string(outcome.Output)
}

const (
	ok           = "+OK\r\n"
	pong         = "+PONG\r\n"
	null         = "$-1\r\n"
	binary       = "\x00\r\n$3\r\n\xff"
	notAnInteger = "-ERR value is not an integer or out of range\r\n"
)

var conversations = map[string]struct{ input, want string }{
	"ping":              {"PING\r\n" + array("ping") + "pInG hi\n", pong + pong + bulk("hi")},
	"echo":              {array("ECHO", binary) + array("ECHO", ""), bulk(binary) + bulk("")},
	"binary key":        {array("SET", binary, binary) + array("GET", binary) + "GET k\n", ok + bulk(binary) + null},
	"overwriting":       {"SET k long\nSET k s\nGET k\nSET k longer\nGET k\n", ok + ok + bulk("s") + ok + bulk("longer")},
	"del":               {"SET a 1\nSET b 2\nDEL a b a c\nGET a\n", ok + ok + ":2\r\n" + null},
	"incr":              {"INCR n\nINCR n\nGET n\nSET n -1\nINCR n\n", ":1\r\n:2\r\n" + bulk("2") + ok + ":0\r\n"},
	"incr of no number": {"SET n 01\nINCR n\nSET n ''\nINCR n\n", ok + notAnInteger + ok + notAnInteger},
	"incr at the limit": {"SET n 9223372036854775807\nINCR n\n", ok + "-ERR increment or decrement would overflow\r\n"},
	"expire at once":    {"EXPIRE k 1\nSET k v\nEXPIRE k -9223372036854775808\nGET k\n", ":0\r\n" + ok + ":1\r\n" + null},
	"bad expiry":        {"EXPIRE k soon\nEXPIRE k 9223372036854775807\n", notAnInteger + "-ERR invalid expire time in 'expire' command\r\n"},
	"quotes":            {`ECHO "a \"b\"\x00\n\q"` + "\n" + `  ECHO	'it\'s \n' ` + "\r\n", bulk("a \"b\"\x00\nq") + bulk(`it's \n`)},
	"empty commands":    {"\r\n \n*0\r\nPING\n", pong},
	"no last newline":   {"PING", pong},
	"unknown command":   {array("no\r\n+such") + "PING\n", `-ERR unknown command "no\r\n+such"` + "\r\n" + pong},
	"wrong arguments":   {"GET\nSET k v NX\n", "-ERR wrong number of arguments for 'get' command\r\n-ERR syntax error: SET takes no options here\r\n"},
	"quit":              {"QUIT\nPING\n", ok},
	"web request":       {"POST / HTTP/1.1\r\n\r\nPING\r\n", ""},
}

func TestCommands(t *testing.T) {
	for name, c := range conversations {
		t.Run(name, func(t *testing.T) { assert.Equal(t, c.want, answers(t, c.input)) })
	}
}

var protocolErrors = map[string]string{
	"*x":                                   "invalid length after '*'",
	"*1\r\n$-":                             "invalid length after '$'",
	"*1\r\n$\r":                            "invalid length after '$'",
	"*1\r\n$00000000000":                   "invalid length after '$'",
	"*1\r\n+":                              `expected '$', got "+"`,
	"*1\r\n$1\r\nabc":                      "expected CRLF after a string of 1 bytes",
	"*1025":                                "the length after '*' is over the limit of 1024",
	"*1\r\n$16777217":                      "the length after '$' is over the limit of 16777216",
	"*1\r\n$16777216\r\n":                  "codec: frame too long: the limit is 16777216 bytes",
	"ECHO \"a\n":                           "unbalanced quotes in request",
	"ECHO 'a'b\n":                          "unbalanced quotes in request",
	strings.Repeat("a ", maxArgs+1) + "\n": "the line is over the limit of 1024 words",
	strings.Repeat("a", maxInline+1):       "the line is over the limit of 65536 bytes",
}

func TestProtocolErrorsAreExplainedAndClose(t *testing.T) {
	for input, want := range protocolErrors {
		ch := looptest.NewLoop(t).NewChannel(serve(newStore(maxMemory)))
		assert.Equal(t, pong+"-ERR Protocol error: "+want+"\r\n", ask(ch, "PING\n"+input), "%.40q", input)
		assert.True(t, ch.OutputEnded(), "%.40q", input)
	}
	assert.Contains(t, answers(t, "*2\r\n$3\r\nGET\r\n"), "truncated")
}

func TestKeysExpireOnLoopTimers(t *testing.T) {
	store, loop := newStore(maxMemory), looptest.NewLoop(t)
	first := loop.NewChannel(serve(store))
	ask(first, "SET gone 1\nSET later 1\nSET kept 1\nEXPIRE gone 10\nEXPIRE later 10\nEXPIRE kept 10\n")
	ask(first, "INCR gone\nEXPIRE later 20\nSET kept 2\nQUIT\n")
	ch := loop.NewChannel(serve(store))

	loop.Advance(9 * time.Second)
	assert.Equal(t, ":1\r\n:11\r\n:-1\r\n:-2\r\n", ask(ch, "TTL gone\nTTL later\nTTL kept\nTTL none\n"))
	loop.Advance(time.Second)
	assert.Len(t, store.entries, 2, "a key must go without being asked for")
	loop.Advance(10 * time.Second)
	assert.Len(t, store.entries, 1)
	assert.Equal(t, bulk("2")+":1\r\n", ask(ch, "GET kept\nDEL kept\n"))
	assert.Equal(t, maxMemory, store.room)
}

func TestAFullStoreRefusesToGrow(t *testing.T) {
	const full = "-OOM the store is full\r\n"
	ch := looptest.NewLoop(t).NewChannel(serve(newStore(entryCost + 4)))
	assert.Equal(t, ok+full+full+bulk("abc"), ask(ch, "SET k abc\nSET k abcd\nINCR n\nGET k\n"))
	assert.Equal(t, ":1\r\n:1\r\n", ask(ch, "DEL k\nINCR n\n"))
}

func TestAClientThatDoesNotReadCostsLittle(t *testing.T) {
	ch := looptest.NewLoop(t).NewChannel(serve(newStore(maxMemory)), core.WithReadLimit(64<<10))
	value := strings.Repeat("v", 32<<10)
	ask(ch, array("SET", "k", value))
	ch.LimitOutput(0)
	ch.FeedString(strings.Repeat("GET k\n", 100))
	ch.FeedEOF()
	assert.Less(t, ch.Backlog(), int64(128<<10))

	ch.LimitOutput(-1)
	assert.Equal(t, 100, strings.Count(string(ch.Output()), bulk(value)))
	assert.True(t, ch.OutputEnded())
}

// discard keeps replies from the test's wire, which would allocate for them.
type discard struct{ bytes int }

func (d *discard) OnWrite(_ *core.Context, msg any) error {
	d.bytes += msg.(*core.Buffer).Len()
	return nil
}

func TestCommandsDoNotAllocate(t *testing.T) {
	ch := looptest.NewLoop(t, core.WithScribbling(false)).NewChannel(serve(newStore(maxMemory)))
	var replies discard
	require.NoError(t, ch.Pipeline().AddFirst(&replies))
	batch := []byte("PING\r\n" + array("PING") + array("SET", "key", "value") + array("GET", "key") + array("INCR", "n"))
	assert.Zero(t, testing.AllocsPerRun(100, func() { ch.Feed(batch) }))
	assert.Greater(t, replies.bytes, 100*len(pong+pong+ok+bulk("value")))
}

func TestLoopsShareTheStore(t *testing.T) {
	const clients, each = 8, 2000
	addr, _ := servertest.Start(t, listen, core.WithLoops(4))
	var running sync.WaitGroup
	for range clients {
		conn := servertest.Dial(t, addr)
		running.Go(func() {
			_, err := io.WriteString(conn, strings.Repeat("INCR n\nEXPIRE n 1000\n", each)+"QUIT\n")
			assert.NoError(t, err)
		})
		running.Go(func() {
			replies, err := io.ReadAll(conn)
			assert.NoError(t, err)
			assert.Equal(t, 2*each, strings.Count(string(replies), ":"))
		})
	}
	running.Wait()
	conn := servertest.Dial(t, addr)
	servertest.Send(t, conn, "GET n\n")
	servertest.Expect(t, conn, bulk(fmt.Sprint(clients*each)))
}

// redisTool starts a server, and returns a way to run one of Redis's programs on it.
func redisTool(t *testing.T, name string) (run func(input string, args ...string) string, addr string) {
	tool := servertest.Tool(t, name)
	addr, _ = servertest.Start(t, listen)
	host, port, err := net.SplitHostPort(addr)
	require.NoError(t, err)
	return func(input string, args ...string) string {
		return tool(input, append([]string{"-h", host, "-p", port}, args...)...)
	}, addr
}

func TestRedisCLI(t *testing.T) {
	cli, _ := redisTool(t, "redis-cli")
	assert.Equal(t, "PONG\nhi there\nOK\n42\n1\n42\n1\n\n",
		cli("ping\necho 'hi there'\nset n 41\nincr n\nexpire n 1000\nget n\ndel n\nget n\n"))

	large := strings.Repeat(binary, 100_000)
	assert.Equal(t, "OK\n", cli(large, "-x", "set", "large"))
	assert.True(t, cli("", "--raw", "get", "large") == large+"\n", "the value came back changed")

	assert.Contains(t, cli(strings.Repeat(array("INCR", "n"), 5000), "--pipe"), "errors: 0, replies: 5000")
}

func TestRedisBenchmark(t *testing.T) {
	for _, depth := range []string{"1", "16"} {
		t.Run("pipeline of "+depth, func(t *testing.T) {
			benchmark, addr := redisTool(t, "redis-benchmark")
			report := benchmark("", "-t", "ping,set,get,incr", "-P", depth, "-c", "10", "-n", "1600", "--csv")
			for _, kind := range []string{"PING_INLINE", "PING_MBULK", "SET", "GET", "INCR"} {
				assert.Contains(t, report, `"`+kind+`",`)
			}
			conn := servertest.Dial(t, addr)
			servertest.Send(t, conn, "GET counter:__rand_int__\n")
			servertest.Expect(t, conn, bulk("1600"))
		})
	}
}

// copier keeps what the parser lends.
var copier = core.OnMessage(func(c *core.Context, cmd *command) {
	var args []string
	for _, arg := range cmd.args {
		args = append(args, string(arg))
	}
	c.FireRead(args)
})

func parse(t *testing.T, input []byte) looptest.Outcome {
	return looptest.CheckSplits(t, input, func(ch *core.Channel) error {
		return ch.Pipeline().Add(codec.Decoder(maxCommand, new(parser).decode), copier)
	})
}

// FuzzParser checks that no input depends on how it is split, for the parser or
// the whole server, and that what was parsed survives being sent again.
func FuzzParser(f *testing.F) {
	for _, c := range conversations {
		f.Add([]byte(c.input))
	}
	for input := range protocolErrors {
		f.Add([]byte(input[:min(len(input), 100)]))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		answers(t, string(input))
		commands := parse(t, input).Messages
		var again []byte
		for _, args := range commands {
			again = append(again, array(args.([]string)...)...)
		}
		require.Equal(t, looptest.Outcome{Messages: commands}, parse(t, again))
	})
}
