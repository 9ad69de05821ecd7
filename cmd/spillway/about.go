package main

import (
	"context"
	"fmt"
	"runtime/debug"
)

type helpCommand struct {
	Command []string `arg:"" optional:"" help:"Default: list the commands."`
}

func (c *helpCommand) Run(ctx context.Context, con *console) error {
	return execute(ctx, append(c.Command, "--help"), con)
}

type versionCommand struct{}

func (*versionCommand) Run(con *console) error {
	version := "(unknown)"
	if build, ok := debug.ReadBuildInfo(); ok {
		version = build.Main.Version + ", built with " + build.GoVersion
	}
	_, err := fmt.Fprintln(con.out, "spillway", version)
	return err
}
