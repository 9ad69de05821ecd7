package main

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"go.yaml.in/yaml/v3"

	"github.com/spillway/spillway/policy"
)

//go:embed init.yaml
var startingPolicy []byte

type initCommand struct {
	Service string `default:"my-service" help:"The service's name."`
	File    string `arg:"" default:"spillway.yaml" help:"Where to write it; - is standard output. A file that exists is left alone."`
}

func (c *initCommand) Run(con *console) error {
	if err := (policy.Config{Service: c.Service}).Validate(); err != nil {
		return err
	}
	line, err := yaml.Marshal(map[string]string{"service": c.Service})
	if err != nil {
		return err
	}
	text := bytes.Replace(startingPolicy, []byte("service: my-service\n"), line, 1)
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
