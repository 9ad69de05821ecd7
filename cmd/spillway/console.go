package main

import (
	"encoding/json"
	"io"
)

// console is where a command writes: results to out, progress to err.
type console struct {
	out, err io.Writer
}

// jsonFlag gives --json to the command that embeds it.
type jsonFlag struct {
	JSON bool `help:"Report as JSON."`
}

// report writes value as JSON if --json was given, and calls text if not.
func (f jsonFlag) report(c *console, value any, text func(io.Writer)) error {
	if !f.JSON {
		text(c.out)
		return nil
	}
	encoder := json.NewEncoder(c.out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
