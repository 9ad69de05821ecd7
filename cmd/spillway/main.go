// Spillway checks policies, measures limits, rehearses outages and drives the
// config centre. Run `spillway --help` for its commands.
//
// It exits with status 0 when all is well, 1 when it has findings, and 2 on
// bad usage or an input that it cannot read.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"
)

// commands has a field for each command. Its type has a method Run, which may
// take a context.Context and a *console.
type commands struct {
	// Policy files.
	Init    initCommand    `cmd:"" help:"Write a short starting policy."`
	Check   checkCommand   `cmd:"" help:"Validate policies, and check the chains of calls between them."`
	Explain explainCommand `cmd:"" help:"Show the rule that a call matches, and every setting in force."`
	Schema  schemaCommand  `cmd:"" help:"Print a JSON Schema of the policy file, for editors."`

	// Measuring and rehearsing.
	Calibrate calibrateCommand `cmd:"" help:"Find the load that an endpoint can take, and the limits to set."`
	Drill     drillCommand     `cmd:"" help:"Rehearse a slow dependency, a dead one, or a burst of traffic."`

	// Running instances.
	Status  statusCommand  `cmd:"" help:"Read the status pages of many instances, and show what needs attention."`
	Suggest suggestCommand `cmd:"" help:"Watch running instances, and write a policy from their traffic."`

	// The config centre.
	Pull     pullCommand     `cmd:"" help:"Print a service's policy from the config centre."`
	Push     pushCommand     `cmd:"" help:"Validate a policy and make it a service's latest version."`
	History  historyCommand  `cmd:"" help:"List who changed a service's policy, when and why."`
	Diff     diffCommand     `cmd:"" help:"Compare versions of a service's policy, or one with a file."`
	Rollback rollbackCommand `cmd:"" help:"Return a service to an earlier version."`
	Promote  promoteCommand  `cmd:"" help:"Widen a canary to more instances, or to all."`
	Withdraw withdrawCommand `cmd:"" help:"End a canary."`
	Switch   switchCommand   `cmd:"" help:"Turn one switch on or off on every instance."`

	// Queued writes.
	Queue queueCommand `cmd:"" help:"List and replay the queued calls that were given up."`

	// The command itself.
	Help    helpCommand    `cmd:"" help:"Show how to use a command."`
	Version versionCommand `cmd:"" help:"Print this program's version, as does --version."`
}

// errFindings ends a command with status 1. Returned bare it prints nothing,
// for a command that has already reported; wrapped, its message is printed.
var errFindings = errors.New("findings")

// The exit statuses.
const (
	exitFine     = 0
	exitFindings = 1
	exitUsage    = 2
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal lets the command tidy up; a second one kills it.
	context.AfterFunc(ctx, stop)
	// A closing terminal may hang up twice, so that never kills. Under nohup it
	// stays ignored.
	if !signal.Ignored(syscall.SIGHUP) {
		ctx, _ = signal.NotifyContext(ctx, syscall.SIGHUP)
	}
	os.Exit(run(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

// run is the whole program: it returns the exit status for args.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	switch {
	case len(args) == 0:
		_ = execute(ctx, []string{"--help"}, &console{out: stderr, err: stderr}) // Help cannot fail.
		return exitUsage
	case args[0] == "--version":
		// As a flag it would pass in `rollback shop --version 3`, which must not look done.
		args = []string{"version"}
	}
	return exitStatus(execute(ctx, args, &console{out: stdout, err: stderr}), stderr)
}

func execute(ctx context.Context, args []string, con *console) error {
	helped := false
	parser := kong.Must(&commands{},
		kong.Name("spillway"),
		kong.Description("Check policies, measure limits and rehearse outages.\n\n"+
			"Exit status: 0 fine, 1 findings, 2 bad usage or an unreadable input."),
		kong.Writers(con.out, con.err),
		kong.Exit(func(int) { helped = true }),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
		kong.BindTo(ctx, (*context.Context)(nil)),
		kong.Bind(con),
	)
	command, err := parser.Parse(args)
	if helped {
		return nil
	}
	if err != nil {
		if parse, ok := errors.AsType[*kong.ParseError](err); ok && parse.Context != nil && parse.Context.Selected() != nil {
			meant := parse.Context.Selected()
			return fmt.Errorf("%w\nUsage: spillway %s\nRun `spillway help %s` for more", err, meant.Summary(), meant.Path())
		}
		return fmt.Errorf("%w\nRun `spillway help` for the commands", err)
	}
	return command.Run()
}

func exitStatus(err error, stderr io.Writer) int {
	if err == nil {
		return exitFine
	}
	if err.Error() != errFindings.Error() {
		fmt.Fprintf(stderr, "spillway: %v\n", err)
	}
	if errors.Is(err, errFindings) {
		return exitFindings
	}
	return exitUsage
}
