package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spillway/spillway/cmd/spillway/internal/check"
	"github.com/spillway/spillway/policy"
)

type checkCommand struct {
	jsonFlag
	At    moment   `placeholder:"TIME" help:"Judge what has expired as of this date, in UTC, or RFC 3339 time. Default: now."`
	Files []string `arg:"" name:"file" default:"spillway.yaml" help:"Policy files, one for each service. Default: spillway.yaml."`
}

// moment is a time, or a date that stands for its start in UTC.
type moment time.Time

func (m *moment) UnmarshalText(text []byte) error {
	for _, layout := range []string{time.DateOnly, time.RFC3339} {
		t, err := time.Parse(layout, string(text))
		if err == nil {
			*m = moment(t)
			return nil
		}
	}
	return fmt.Errorf("want a date such as 2030-03-01, or a time such as 2030-03-01T10:00:00Z, not %q", text)
}

func (*checkCommand) Help() string {
	return "An outbound rule's `service:` leads into the file with that `service:` name. " +
		"An inbound rule uses the outbound rules in its `calls:`, or all of them if it has no such list.\n\n" +
		"Findings, an invalid policy among them, give exit status 1. Notes do not, nor do findings that a file lists under `accept:`."
}

func (c *checkCommand) Run(con *console) error {
	var files []check.File
	seen := map[string]bool{}
	for _, path := range c.Files {
		if seen[filepath.Clean(path)] { // as when two globs overlap
			continue
		}
		seen[filepath.Clean(path)] = true
		info, err := os.Stat(path)
		if err == nil && info.IsDir() {
			return fmt.Errorf("%s is a folder; name its policy files, as in %s", path, filepath.Join(path, "*.yaml"))
		}
		cfg, err := parsePolicyAt(path)
		invalid, ok := errors.AsType[*policy.ConfigError](err)
		if err != nil && !ok {
			return err
		}
		files = append(files, check.File{Config: cfg, Invalid: invalid})
	}
	report := check.Files(files, cmp.Or(time.Time(c.At), time.Now()))
	err := c.report(con, report, report.Print)
	if err != nil || len(report.Findings) == 0 {
		return err
	}
	return errFindings
}
