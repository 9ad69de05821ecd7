package main

import (
	"fmt"
	"io"
	"os"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// progress shows what a long command is doing: as a spinner on a terminal, and
// as plain lines in a log.
type progress struct {
	log     io.Writer
	spinner *progressbar.ProgressBar
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func (c *console) progress() progress {
	if !isTerminal(c.err) {
		return progress{log: c.err}
	}
	return progress{spinner: progressbar.NewOptions(-1,
		progressbar.OptionSetWriter(c.err), progressbar.OptionSpinnerType(14), progressbar.OptionClearOnFinish())}
}

func (p progress) show(doing string) {
	if p.spinner == nil {
		fmt.Fprintln(p.log, doing)
		return
	}
	p.spinner.Describe(doing)
}

func (p progress) end() {
	if p.spinner != nil {
		_ = p.spinner.Finish() // Losing the spinner loses nothing.
	}
}
