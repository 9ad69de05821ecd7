package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spillway/spillway/etcdx"
	"github.com/spillway/spillway/policy"
)

type pushCommand struct {
	changeFlags
	File  string        `arg:"" help:"The policy file."`
	Base  int           `placeholder:"VERSION" help:"The version that you edited. The push is refused unless it is still the latest. Leave it out for a service's first."`
	Share instanceShare `placeholder:"PERCENT" help:"Send it to this share of instances only, as a canary. Default: 100%, but required during a canary."`
}

func (cmd *pushCommand) Run(ctx context.Context, c *console) error {
	text, err := readDraft(cmd.File)
	if err != nil {
		return err
	}
	return cmd.change(ctx, c, func(ctx context.Context, centre etcdx.Centre, note etcdx.Note) (etcdx.Version, error) {
		v, err := centre.Push(ctx, etcdx.Draft{Name: cmd.File, Text: text, Base: cmd.Base, Share: policy.Ratio(cmd.Share)}, note)
		if errors.Is(err, etcdx.ErrConflict) {
			err = fmt.Errorf("%w%s", err, cmd.advise(ctx, centre))
		}
		return v, err
	})
}

// advise names the flags that a push which met a conflict lacks.
func (cmd *pushCommand) advise(ctx context.Context, centre etcdx.Centre) (advice string) {
	latest, _, err := centre.Read(ctx, 0)
	if err != nil {
		return ""
	}
	if cmd.Base != latest.Number {
		advice = fmt.Sprintf("\n`spillway diff %s %s` shows what the push would change; then give --base %d", cmd.Service, cmd.File, latest.Number)
	}
	if cmd.Share == 0 && latest.Canary() {
		advice += fmt.Sprintf("\ngive --share %s to keep it a canary", latest.Share)
	}
	return advice
}

type rollbackCommand struct {
	changeFlags
	Version int `arg:"" help:"The version whose text every instance gets, switches and all."`
}

func (cmd *rollbackCommand) Run(ctx context.Context, c *console) error {
	return cmd.change(ctx, c, func(ctx context.Context, centre etcdx.Centre, note etcdx.Note) (etcdx.Version, error) {
		return centre.Rollback(ctx, cmd.Version, note)
	})
}

type promoteCommand struct {
	changeFlags
	Version int           `arg:"" help:"The canary, which must be the latest version."`
	Share   instanceShare `default:"100%" help:"Widen it to this share of instances."`
}

func (cmd *promoteCommand) Run(ctx context.Context, c *console) error {
	return cmd.change(ctx, c, func(ctx context.Context, centre etcdx.Centre, note etcdx.Note) (etcdx.Version, error) {
		return centre.Promote(ctx, cmd.Version, policy.Ratio(cmd.Share), note)
	})
}

type withdrawCommand struct {
	changeFlags
	Version int `arg:"" help:"The canary, which must be the latest version."`
}

func (cmd *withdrawCommand) Run(ctx context.Context, c *console) error {
	return cmd.change(ctx, c, func(ctx context.Context, centre etcdx.Centre, note etcdx.Note) (etcdx.Version, error) {
		return centre.Withdraw(ctx, cmd.Version, note)
	})
}

type switchCommand struct {
	changeFlags
	Name  string      `arg:"" help:"A key under switches: in the policy."`
	State switchState `arg:"" help:"on or off."`
}

// switchState takes whatever words a policy file takes for a switch.
type switchState struct{ on bool }

func (s *switchState) UnmarshalText(text []byte) error {
	cfg, err := policy.Parse(fmt.Appendf(nil, "switches: {it: %q}", text))
	if err != nil {
		return fmt.Errorf("want on or off, not %q", text)
	}
	s.on = cfg.Switches["it"]
	return nil
}

func (cmd *switchCommand) Run(ctx context.Context, c *console) error {
	return cmd.change(ctx, c, func(ctx context.Context, centre etcdx.Centre, note etcdx.Note) (etcdx.Version, error) {
		return centre.Switch(ctx, cmd.Name, cmd.State.on, note)
	})
}
