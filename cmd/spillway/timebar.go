package main

import (
	"fmt"
	"io"
	"time"

	"github.com/schollz/progressbar/v3"
)

// loggedSteps is how many lines a timeBar writes to a log.
const loggedSteps = 10

// timeBar shows how much of a wait has passed: as a bar on a terminal, and as
// plain lines in a log.
type timeBar struct {
	doing  string
	length time.Duration
	log    io.Writer
	logged time.Duration
	bar    *progressbar.ProgressBar
}

func (c *console) timeBar(doing string, length time.Duration) *timeBar {
	b := &timeBar{doing: doing, length: length, log: c.err}
	if isTerminal(c.err) {
		b.bar = progressbar.NewOptions64(int64(length), progressbar.OptionSetWriter(c.err), progressbar.OptionSetDescription(doing),
			progressbar.OptionSetRenderBlankState(true), progressbar.OptionClearOnFinish())
	}
	return b
}

func (b *timeBar) set(passed time.Duration) {
	passed = min(passed, b.length)
	if b.bar != nil {
		_ = b.bar.Set64(int64(passed)) // Losing the bar loses nothing.
	} else if passed-b.logged >= b.length/loggedSteps {
		b.logged = passed
		fmt.Fprintf(b.log, "%s: %v of %v\n", b.doing, passed.Round(time.Second), b.length)
	}
}

func (b *timeBar) end() {
	if b.bar != nil {
		_ = b.bar.Finish()
	}
}
