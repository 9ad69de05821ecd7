package main

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/spillway/spillway/policy"
)

//go:embed init.yaml
var startingPolicy []byte

type initCommand struct {
	Service string `default:"my-service" help:"The service's name."`
	File    string `arg:"" default:"spillway.yaml" help:"Where to write it: a .yaml, .yml or .json file; - is standard output. A file that exists is left alone."`
}

func (c *initCommand) Run(con *console) error {
	if err := (policy.Config{Service: c.Service}).Validate(); err != nil {
		return err
	}
	text, err := c.text()
	if err != nil {
		return err
	}
	if c.File == "-" {
		_, err := con.out.Write(text)
		return err
	}
	file, err := os.OpenFile(c.File, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists already; name another file, or - to print the policy", c.File)
	} else if err != nil {
		return err
	}
	_, err = file.Write(text)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	fmt.Fprintf(con.out, "Wrote %s. Load it with policy.Open(%[1]q).\n", c.File)
	return nil
}

// text returns the starting policy in the format that the file's name promises.
func (c *initCommand) text() ([]byte, error) {
	switch format := strings.ToLower(filepath.Ext(c.File)); {
	case format == ".yaml", format == ".yml", c.File == "-":
		line, err := yaml.Marshal(map[string]string{"service": c.Service})
		return bytes.Replace(startingPolicy, []byte("service: my-service\n"), line, 1), err
	case format == ".json":
		var document struct {
			Version  int    `json:"version"`
			Service  string `json:"service"`
			Inbound  any    `json:"inbound"`
			Outbound any    `json:"outbound"`
		}
		if err := yaml.Unmarshal(startingPolicy, &document); err != nil {
			return nil, err
		}
		document.Service = c.Service
		text, err := json.MarshalIndent(document, "", "  ")
		return append(text, '\n'), err
	}
	return nil, fmt.Errorf("the file %q must end in .yaml, .yml or .json; a service is named with --service", c.File)
}
