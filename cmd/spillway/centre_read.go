package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strconv"
	"text/tabwriter"
	"time"

	"github.com/aymanbagabas/go-udiff"

	"github.com/spillway/spillway/etcdx"
)

type pullCommand struct {
	centreFlags
	Version int `arg:"" optional:"" help:"Default: the latest."`
}

func (cmd *pullCommand) Run(ctx context.Context, c *console) error {
	return cmd.use(ctx, func(ctx context.Context, centre etcdx.Centre) error {
		v, text, err := centre.Read(ctx, cmd.Version)
		if err != nil {
			return err
		}
		fmt.Fprintf(c.err, "%s version %d, for %s\n", cmd.Service, v.Number, describeReach(v))
		_, err = c.out.Write(text)
		return err
	})
}

type historyCommand struct {
	centreFlags
	Limit uint16 `short:"n" default:"20" help:"Show this many versions; 0 shows all."`
	jsonFlag
}

func (cmd *historyCommand) Run(ctx context.Context, c *console) error {
	return cmd.use(ctx, func(ctx context.Context, centre etcdx.Centre) error {
		versions, err := centre.History(ctx, int(cmd.Limit))
		if err != nil {
			return err
		}
		return cmd.report(c, versions, func(w io.Writer) {
			table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
			defer table.Flush()
			fmt.Fprintln(table, "VERSION\tTIME\tAUTHOR\tCHANGE\tFOR\tREASON")
			for _, v := range versions {
				fmt.Fprintf(table, "%d\t%s\t%s\t%s\t%s\t%s\n",
					v.Number, v.Time.Format(time.RFC3339), oneLine(v.Author), describeChange(v), describeReach(v), oneLine(v.Reason))
			}
		})
	})
}

type diffCommand struct {
	centreFlags
	Sides []string `arg:"" optional:"" name:"version-or-file" help:"None: what the latest version changed. One: what pushing it, or rolling back to it, would change. Two: from the first to the second."`
	jsonFlag
}

// diffSide is one of the two texts that are compared.
type diffSide struct {
	label, text string
}

func (cmd *diffCommand) Run(ctx context.Context, c *console) error {
	if len(cmd.Sides) > 2 {
		return fmt.Errorf("diff takes at most two versions or files, not %d", len(cmd.Sides))
	}
	return cmd.use(ctx, func(ctx context.Context, centre etcdx.Centre) error {
		names, err := cmd.names(ctx, centre)
		if err != nil {
			return err
		}
		var sides [2]diffSide
		for i, name := range names {
			sides[i], err = readSide(ctx, centre, name)
			if err != nil {
				return err
			}
		}
		from, to := sides[0], sides[1]
		diff := udiff.Unified(from.label, to.label, from.text, to.text)
		err = cmd.report(c, map[string]string{"from": from.label, "to": to.label, "diff": diff}, func(w io.Writer) { fmt.Fprint(w, diff) })
		if err == nil && diff != "" {
			return errFindings
		}
		return err
	})
}

// names fills in the sides that were left out.
func (cmd *diffCommand) names(ctx context.Context, centre etcdx.Centre) ([2]string, error) {
	if len(cmd.Sides) == 2 {
		return [2]string(cmd.Sides), nil
	}
	latest, _, err := centre.Read(ctx, 0)
	if err != nil {
		return [2]string{}, err
	}
	if len(cmd.Sides) == 1 {
		return [2]string{strconv.Itoa(latest.Number), cmd.Sides[0]}, nil
	}
	before := latest.Number - 1
	if latest.Action == etcdx.Switched {
		// During a canary, the version just before is the other text's.
		before = latest.From
	}
	return [2]string{strconv.Itoa(before), strconv.Itoa(latest.Number)}, nil
}

// readSide reads the version or the file that name stands for. Version 0 is the
// nothing that came before the first.
func readSide(ctx context.Context, centre etcdx.Centre, name string) (diffSide, error) {
	number, err := strconv.Atoi(name)
	if err != nil {
		text, err := readDraft(name)
		if errors.Is(err, fs.ErrNotExist) {
			err = fmt.Errorf("%s is neither a version's number nor a file", name)
		}
		return diffSide{name, string(text)}, err
	}
	side := diffSide{label: fmt.Sprintf("%s@%d", centre.Service, number)}
	if number == 0 {
		return side, nil
	}
	_, text, err := centre.Read(ctx, number)
	side.text = string(text)
	return side, err
}
