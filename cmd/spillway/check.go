package main

import (
	"errors"
	"path/filepath"
	"time"

	"github.com/spillway/spillway/cmd/spillway/internal/check"
	"github.com/spillway/spillway/policy"
)

type checkCommand struct {
	jsonFlag
	At    time.Time `placeholder:"TIME" help:"Judge what has expired as of this RFC 3339 time. Default: now."`
	Files []string  `arg:"" name:"file" help:"Policy files, one for each service."`
}

func (*checkCommand) Help() string {
	return "An outbound rule's `service:` leads into the file with that `service:` name. " +
		"An inbound rule uses the outbound rules in its `calls:`, or all of them if it has no such list.\n\n" +
		"Findings, an invalid policy among them, give exit status 1. Notes do not."
}

func (c *checkCommand) Run(con *console) error {
	var files []check.File
	seen := map[string]bool{}
	for _, path := range c.Files {
		if seen[filepath.Clean(path)] { // as when two globs overlap
			continue
		}
		seen[filepath.Clean(path)] = true
		cfg, err := parsePolicyAt(path)
		invalid, ok := errors.AsType[*policy.ConfigError](err)
		if err != nil && !ok {
			return err
		}
		files = append(files, check.File{Config: cfg, Invalid: invalid})
	}
	if c.At.IsZero() {
		c.At = time.Now()
	}
	report := check.Files(files, c.At)
	if err := c.report(con, report, report.Print); err != nil || len(report.Findings) == 0 {
		return err
	}
	return errFindings
}
