package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/user"
	"strconv"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/spillway/spillway/etcdx"
	"github.com/spillway/spillway/policy"
)

// centreFlags names a service in the config centre, and the way to reach it.
// The flags and variables are etcdctl's, so a shell set up for one suits both.
type centreFlags struct {
	Service string `arg:"" help:"The service whose policy this is."`

	Endpoints             []string      `group:"etcd" env:"ETCDCTL_ENDPOINTS" default:"127.0.0.1:2379" help:"The cluster's client addresses."`
	Prefix                string        `group:"etcd" env:"SPILLWAY_PREFIX" help:"Where the keys are kept. Default: /spillway."`
	Cacert                string        `group:"etcd" env:"ETCDCTL_CACERT" placeholder:"FILE" help:"Verify the servers against this CA bundle."`
	Cert                  string        `group:"etcd" env:"ETCDCTL_CERT" placeholder:"FILE" help:"Show this client certificate."`
	Key                   string        `group:"etcd" env:"ETCDCTL_KEY" placeholder:"FILE" help:"The client certificate's key."`
	InsecureSkipTLSVerify bool          `group:"etcd" env:"ETCDCTL_INSECURE_SKIP_TLS_VERIFY" help:"Use TLS, but trust any server."`
	User                  string        `group:"etcd" env:"ETCDCTL_USER" placeholder:"NAME[:PASSWORD]" help:"Log in as this user."`
	Password              string        `group:"etcd" env:"ETCDCTL_PASSWORD" help:"The user's password."`
	DialTimeout           time.Duration `group:"etcd" env:"ETCDCTL_DIAL_TIMEOUT" default:"5s" help:"Give up on logging in after this long."`
	CommandTimeout        time.Duration `group:"etcd" env:"ETCDCTL_COMMAND_TIMEOUT" default:"10s" help:"Give up on the command after this long."`
}

// use connects, runs do, and turns the centre's refusals into findings.
func (f centreFlags) use(ctx context.Context, do func(context.Context, etcdx.Centre) error) error {
	client, err := f.connect(ctx)
	if err == nil {
		defer client.Close()
		ctx, cancel := context.WithTimeout(ctx, f.CommandTimeout)
		defer cancel()
		err = do(ctx, etcdx.Centre{Client: client, Service: f.Service, Prefix: f.Prefix})
	}
	switch {
	case errors.Is(err, etcdx.ErrInvalid), errors.Is(err, etcdx.ErrConflict):
		return refusal{err}
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("%w\nno answer from %s: check --endpoints, and --cacert, --cert and --key if etcd uses TLS", err, strings.Join(f.Endpoints, ","))
	}
	return err
}

func (f centreFlags) connect(ctx context.Context) (*clientv3.Client, error) {
	login := clientv3.AuthConfig{Username: f.User, Password: f.Password}
	if f.Password == "" {
		login.Username, login.Password, _ = strings.Cut(f.User, ":")
	}
	if (login.Username == "") != (login.Password == "") {
		return nil, errors.New("a login needs both --user and --password (or ETCDCTL_PASSWORD)")
	}
	quiet := zap.NewNop()
	config, err := clientv3.NewClientConfig(&clientv3.ConfigSpec{
		Endpoints:   f.Endpoints,
		DialTimeout: f.DialTimeout,
		Auth:        &login,
		Secure: &clientv3.SecureConfig{
			Cacert: f.Cacert, Cert: f.Cert, Key: f.Key,
			InsecureSkipVerify: f.InsecureSkipTLSVerify, InsecureTransport: true,
		},
	}, quiet)
	if err != nil {
		return nil, fmt.Errorf("setting up TLS: %w", err)
	}
	for _, endpoint := range f.Endpoints {
		// The client would drop TLS without a word, and send the password bare.
		if config.TLS != nil && strings.HasPrefix(endpoint, "http://") {
			return nil, fmt.Errorf("TLS flags were given, but the endpoint %s is not https", endpoint)
		}
	}
	config.Context, config.Logger = ctx, quiet
	client, err := clientv3.New(*config)
	if err != nil {
		return nil, fmt.Errorf("connecting to etcd: %w", err)
	}
	return client, nil
}

// refusal is an error that ends the command with the status for findings.
type refusal struct{ error }

func (refusal) Is(target error) bool { return target == errFindings }

// changeFlags are those of a command that makes a version.
type changeFlags struct {
	centreFlags
	Reason string `short:"m" help:"Why, for the history."`
	Author string `env:"SPILLWAY_AUTHOR" help:"Who, for the history. Default: your login name."`
	jsonFlag
}

// change makes a version with do, and reports it.
func (f changeFlags) change(ctx context.Context, c *console, do func(context.Context, etcdx.Centre, etcdx.Note) (etcdx.Version, error)) error {
	note := etcdx.Note{Author: f.Author, Reason: f.Reason}
	if note.Author == "" {
		me, err := user.Current()
		if err != nil {
			return fmt.Errorf("give --author, since your login name is unknown: %w", err)
		}
		note.Author = me.Username
	}
	return f.use(ctx, func(ctx context.Context, centre etcdx.Centre) error {
		v, err := do(ctx, centre, note)
		if err != nil {
			return err
		}
		return f.report(c, v, func(w io.Writer) {
			fmt.Fprintf(w, "%s is at version %d (%s), for %s\n", f.Service, v.Number, describeChange(v), describeReach(v))
		})
	})
}

func describeChange(v etcdx.Version) string {
	switch {
	case v.Action == etcdx.Switched && v.On:
		return "switch " + oneLine(v.Switch) + " on"
	case v.Action == etcdx.Switched:
		return "switch " + oneLine(v.Switch) + " off"
	case v.Action == etcdx.Promoted:
		return fmt.Sprintf("promote %d", v.From)
	case v.From != 0:
		return fmt.Sprintf("%s to %d", oneLine(string(v.Action)), v.From)
	}
	return oneLine(string(v.Action))
}

func describeReach(v etcdx.Version) string {
	if v.Canary() {
		return fmt.Sprintf("%s of instances; the rest run %d", v.Share, v.Stable)
	}
	return "all instances"
}

// oneLine quotes stored text that could forge a row or drive the terminal.
func oneLine(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsGraphic(r) }) {
		return strconv.QuoteToGraphic(text)
	}
	return text
}

// instanceShare is a share of instances. It must be a percentage, since a bare
// 1 could mean either a few of them or all.
type instanceShare policy.Ratio

func (s *instanceShare) UnmarshalText(text []byte) error {
	number, isPercent := strings.CutSuffix(string(text), "%")
	percent, err := strconv.ParseFloat(number, 64)
	if inRange := percent > 0 && percent <= 100; !isPercent || err != nil || !inRange {
		return fmt.Errorf("want a percentage above 0%% and up to 100%%, such as 10%%, not %q", text)
	}
	*s = instanceShare(percent / 100)
	return nil
}

// readDraft reads a policy file, but no further than shows it to be too large.
func readDraft(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, policy.MaxSize+1))
}
