package main

import "github.com/spillway/spillway/cmd/spillway/internal/schema"

type schemaCommand struct{}

func (*schemaCommand) Help() string {
	return `Save it beside the policy, and begin the policy with the line:

    # yaml-language-server: $schema=spillway.schema.json`
}

func (*schemaCommand) Run(con *console) error {
	return jsonFlag{JSON: true}.report(con, schema.Policy(), nil)
}
