// Package invariants lets Gyre's own tests look inside package core, which
// exports nothing for the purpose.
package invariants

// Check reports what is inconsistent in the state of a loop and its channels.
// Call it with a core.EventLoop, on that loop, outside any handler. Package core
// sets it when it is initialized.
var Check func(loop any) error
