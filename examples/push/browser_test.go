package main

// This file tests the chat page in Chromium, through its DevTools protocol.

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"testing"

	gorilla "github.com/gorilla/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/examples/internal/servertest"
	"github.com/gyre/gyre/internal/testenv"
)

// A browser takes commands on one pipe and answers on another, in JSON that ends with a zero byte.
type browser struct {
	t        *testing.T
	commands *os.File
	answers  *bufio.Reader
	session  string // of the tab
	lastID   int
}

func startBrowser(t *testing.T) *browser {
	path, err := exec.LookPath("chromium")
	switch {
	case err != nil:
		t.Skip("chromium is not installed")
	case runtime.GOOS == "windows":
		t.Skip("Windows cannot pass pipes to the browser as descriptors")
	case !testenv.Long():
		t.Skip("a browser takes seconds to start: set " + testenv.LongVariable)
	}
	cmd := exec.CommandContext(servertest.Context(t), path, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run",
		"--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-proxy-server",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--remote-debugging-pipe", "--user-data-dir="+t.TempDir())
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // or it refuses to start
	}
	theirCommands, commands, err := os.Pipe()
	require.NoError(t, err)
	answers, theirAnswers, err := os.Pipe()
	require.NoError(t, err)
	cmd.ExtraFiles = []*os.File{theirCommands, theirAnswers}
	cmd.Cancel = commands.Close // it quits in good order when its commands end
	cmd.WaitDelay = servertest.Patience
	require.NoError(t, cmd.Start())
	_, _ = theirCommands.Close(), theirAnswers.Close()
	t.Cleanup(func() { _, _ = cmd.Wait(), answers.Close() })
	return &browser{t: t, commands: commands, answers: bufio.NewReader(answers)}
}

type object = map[string]any

func (b *browser) call(method string, params object) object {
	b.t.Helper()
	b.lastID++
	command := object{"id": b.lastID, "method": method, "params": params}
	if b.session != "" {
		command["sessionId"] = b.session
	}
	text, err := json.Marshal(command)
	require.NoError(b.t, err)
	_, err = b.commands.Write(append(text, 0))
	require.NoError(b.t, err)
	for {
		text, err := b.answers.ReadBytes(0)
		require.NoError(b.t, err, method)
		var answer struct {
			ID            int
			Result, Error object
		}
		require.NoError(b.t, json.Unmarshal(text[:len(text)-1], &answer))
		if answer.ID == b.lastID {
			require.Nil(b.t, answer.Error, method)
			return answer.Result
		}
	}
}

func (b *browser) visit(url string) {
	tab := b.call("Target.createTarget", object{"url": "about:blank"})["targetId"]
	b.session = b.call("Target.attachToTarget", object{"targetId": tab, "flatten": true})["sessionId"].(string)
	b.call("Page.navigate", object{"url": url})
}

// await returns the value of a script's expression, once that is truthy.
func (b *browser) await(expression string) any {
	b.t.Helper()
	script := fmt.Sprintf(`(async () => { for (;;) { const v = await (%s); if (v) return v; await new Promise(r => setTimeout(r, 10)); } })()`, expression)
	result := b.call("Runtime.evaluate", object{"expression": script, "awaitPromise": true, "returnByValue": true})
	require.Nil(b.t, result["exceptionDetails"])
	return result["result"].(object)["value"]
}

func TestTheChatPageInABrowser(t *testing.T) {
	b := startBrowser(t)
	addr, group := servertest.Start(t, listen)
	other := join(t, addr, false)
	b.visit("http://" + addr)
	b.await(`document.querySelector("#state")?.textContent == "Connected"`)
	assert.Contains(t, b.await(`socket.extensions`), "permessage-deflate")

	b.await(`(text.focus(), true)`)
	b.call("Input.insertText", object{"text": "hello κόσμε"})
	b.await(`(button.click(), true)`)
	expect(t, other, gorilla.TextMessage, []byte("hello κόσμε"))

	const markup = `<img src=x onerror="document.title='broken'"><b>bold</b> &amp;`
	require.NoError(t, other.WriteMessage(gorilla.TextMessage, []byte(markup)))
	expect(t, other, gorilla.TextMessage, []byte(markup))
	assert.Equal(t, []any{"hello κόσμε", markup}, b.await(`log.children.length == 2 && [...log.children].map(line => line.textContent)`))
	assert.Equal(t, "0 elements", b.await(`log.querySelectorAll("li *").length + " elements"`))

	assert.Equal(t, "true 4000 true", b.await(`new Promise(done => {
		const echo = new WebSocket("ws://" + location.host + "/ws"), sent = Array.from({length: 200000}, (_, i) => i + "é").join();
		let same = false;
		echo.onopen = () => echo.send(sent);
		echo.onmessage = ({data}) => { same = data === sent; echo.close(4000); };
		echo.onclose = ({code, wasClean}) => done([same, code, wasClean].join(" "));
	})`))

	require.NoError(t, other.Close())
	b.await(`(socket.addEventListener("close", ({code}) => window.farewell = code), true)`)
	require.NoError(t, group.Shutdown(servertest.Context(t)))
	assert.EqualValues(t, 1001, b.await(`button.disabled && window.farewell`))
}
