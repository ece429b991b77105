package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/gyre/gyre/internal/tools/measure/child"
	"github.com/gyre/gyre/internal/tools/measure/report"
)

func compareCommand(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	plan, outputs, err := parseCompare(args, stdout)
	if err != nil {
		return err
	}
	tables := stdout
	for _, o := range outputs {
		if o.path == "-" {
			tables = stderr
		} else if err := checkWritable(o.path); err != nil {
			return err
		}
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	plan.Server = child.Command{Path: self, Env: []string{serverRole + "=1"}}

	bar := progressbar.NewOptions(1,
		progressbar.OptionSetWriter(stderr), progressbar.OptionSetVisibility(isTerminal(stderr)),
		progressbar.OptionSetWidth(30), progressbar.OptionShowCount(), progressbar.OptionSetPredictTime(false),
		progressbar.OptionShowDescriptionAtLineEnd(), progressbar.OptionClearOnFinish(), progressbar.OptionUseANSICodes(true))
	plan.Progress = func(done, total int, now string) {
		bar.ChangeMax(total)
		bar.Describe(now)
		_ = bar.Set(done)
	}
	result, err := plan.Run(ctx)
	_ = bar.Finish()

	// The files come first: a closed pipe ends the process at the tables.
	for _, o := range outputs {
		err = errors.Join(err, o.save(result, stdout))
	}
	err = errors.Join(err, result.WriteText(tables, isTerminal(tables) && os.Getenv("NO_COLOR") == ""))
	switch {
	case !result.Complete:
		return errors.Join(err, errInterrupted)
	case !result.Measured():
		return errors.Join(err, errors.New("no row could be measured"))
	}
	return err
}

// checkWritable finds a bad path before the run rather than after it, and changes nothing.
func checkWritable(path string) error {
	if info, err := os.Stat(path); err == nil && info.Mode()&os.ModeNamedPipe != 0 {
		return nil // its reader would take the close for the end of the report
	}
	_, missing := os.Lstat(path)
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	if err := file.Close(); err != nil || !errors.Is(missing, os.ErrNotExist) {
		return err
	}
	return os.Remove(path)
}

func (o output) save(r *report.Report, stdout io.Writer) error {
	if o.path == "-" {
		return o.write(r, stdout)
	}
	var content bytes.Buffer
	if err := o.write(r, &content); err != nil {
		return fmt.Errorf("%s: %w", o.path, err)
	}
	return os.WriteFile(o.path, content.Bytes(), 0o666)
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}
