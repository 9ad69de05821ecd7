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

// commands has a field for each command. Its type lives in a file of the same
// name, and has a method Run(context.Context, *console) error.
type commands struct {
	// Policy files.
	Init    initCommand    `cmd:"" help:"Write a short starting policy."`
	Check   checkCommand   `cmd:"" help:"Validate policies, and check the chains of calls between them."`
	Explain explainCommand `cmd:"" help:"Show the rule that a call matches, and every setting in force."`
	Schema  schemaCommand  `cmd:"" help:"Print a JSON Schema of the policy file, for editors."`

	// Measuring and rehearsing.
	Calibrate calibrateCommand `cmd:"" help:"Find the load that an endpoint can take, and the limits to set."`
	Drill     drillCommand     `cmd:"" help:"Rehearse a slow dependency, a dead one, or a burst of traffic."`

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
	helped := false
	parser := kong.Must(&commands{},
		kong.Name("spillway"),
		kong.Description("Check policies, measure limits and rehearse outages.\n\n"+
			"Exit status: 0 fine, 1 findings, 2 bad usage or an unreadable input."),
		kong.Writers(stdout, stderr),
		kong.Exit(func(int) { helped = true }),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
		kong.BindTo(ctx, (*context.Context)(nil)),
		kong.Bind(&console{out: stdout, err: stderr}),
	)
	command, err := parser.Parse(args)
	if helped {
		return exitFine
	}
	if err != nil {
		fmt.Fprintf(stderr, "spillway: %v\nRun `spillway --help` for usage.\n", err)
		return exitUsage
	}
	return exitStatus(command.Run(), stderr)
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
