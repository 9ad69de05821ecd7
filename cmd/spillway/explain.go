package main

import (
	"io"
	"strings"
	"time"

	"github.com/spillway/spillway/cmd/spillway/internal/explain"
	"github.com/spillway/spillway/policy"
)

type explainCommand struct {
	jsonFlag
	Inbound  bool     `xor:"direction" help:"The service answers this call."`
	Outbound bool     `xor:"direction" help:"The service makes this call."`
	File     string   `arg:"" help:"A policy file."`
	Call     []string `arg:"" help:"An HTTP request, a gRPC method, or a name given to policy.Do."`
}

func (*explainCommand) Help() string {
	return `Without --inbound or --outbound, it shows each direction in which a rule matches.

    spillway explain spillway.yaml GET /products/42
    spillway explain spillway.yaml GET https://prices.example.com/v1/prices/42
    spillway explain spillway.yaml shop.Catalog/GetProduct
    spillway explain spillway.yaml db.product`
}

func (c *explainCommand) Run(con *console) error {
	cfg, err := parsePolicyAt(c.File)
	if err != nil {
		return err
	}
	var direction policy.Direction
	if c.Inbound {
		direction = policy.Inbound
	} else if c.Outbound {
		direction = policy.Outbound
	}
	matches, err := explain.Call(cfg, strings.Join(c.Call, " "), direction, time.Now())
	if err != nil {
		return err
	}
	return c.report(con, matches, func(w io.Writer) { explain.Print(w, matches) })
}
