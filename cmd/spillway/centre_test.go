package main

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spillway/spillway/etcdx"
	"github.com/spillway/spillway/internal/testserver"
)

const centrePolicy = "service: shop\nswitches:\n  reviews: on # costly\ninbound:\n  defaults: {timeout: 1s}\n"

func centreFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "shop.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// centreStep runs the command, and wants a status and some words in its output.
func centreStep(t *testing.T, status int, want string, args ...string) result {
	t.Helper()
	got := spillway(t, args...)
	if got.status != status || !strings.Contains(got.stdout+got.stderr, want) {
		t.Fatalf("%q: want status %d and %q, got %+v", args, status, want, got)
	}
	return got
}

func TestCentreCommands(t *testing.T) {
	t.Setenv("ETCDCTL_ENDPOINTS", testserver.StartEtcd(t).URL)
	t.Setenv("SPILLWAY_AUTHOR", "on-call")
	first, second := centreFile(t, centrePolicy), centreFile(t, strings.Replace(centrePolicy, "1s", "2s", 1))

	centreStep(t, exitUsage, "no policy has been pushed", "history", "shop")
	centreStep(t, exitUsage, "no-such.yaml", "push", "shop", "no-such.yaml")
	centreStep(t, exitFindings, "shop.yaml:1", "push", "shop", centreFile(t, "swtches: {}\n"))
	centreStep(t, exitFindings, `for the service "shop", not "cart"`, "push", "cart", first)
	centreStep(t, exitFine, "shop is at version 1 (push), for all instances", "push", "shop", first, "-m", "start")
	centreStep(t, exitFindings, "+service: shop", "diff", "shop")
	centreStep(t, exitFine, "", "diff", "shop", first)
	centreStep(t, exitUsage, "v1 is neither", "diff", "shop", "v1")
	centreStep(t, exitFine, "version 1", "push", "cart", centreFile(t, "{}"))
	centreStep(t, exitUsage, "has no switches; add", "switch", "cart", "reviews", "off")
	centreStep(t, exitFindings, "-  defaults: {timeout: 1s}\n+  defaults: {timeout: 2s}", "diff", "shop", second)
	centreStep(t, exitFindings, `names no version as its base, but the latest is version 1 (push by "on-call"`, "push", "shop", second)
	for _, share := range []string{"1", "0%", "101%", "NaN%"} {
		centreStep(t, exitUsage, "such as 10%", "push", "shop", second, "--base=1", "--share", share)
	}
	centreStep(t, exitFine, "version 2 (push), for 10% of instances; the rest run 1", "push", "shop", second, "--base=1", "--share=10%")
	pulled := centreFile(t, centreStep(t, exitFine, "version 2, for 10%", "pull", "shop").stdout+"# edited\n")
	centreStep(t, exitFindings, "give --share 10% to keep it a canary", "push", "shop", pulled, "--base=2")
	centreStep(t, exitFine, "version 3 (promote 2), for 50%", "promote", "shop", "2", "--share=50%")
	centreStep(t, exitUsage, `it has ["reviews"]`, "switch", "shop", "review", "off")
	centreStep(t, exitFine, "version 5 (switch reviews off), for 50% of instances; the rest run 4", "switch", "shop", "reviews", "OFF")
	centreStep(t, exitFine, "version 5", "switch", "shop", "reviews", "false")
	centreStep(t, exitUsage, `want on or off, not "of"`, "switch", "shop", "reviews", "of")
	if got := centreStep(t, exitFindings, "+  reviews: off # costly", "diff", "shop"); strings.Contains(got.stdout, "+  defaults") {
		t.Errorf("the switch seems to have changed more:\n%s", got.stdout)
	}
	centreStep(t, exitFindings, "the latest is version 5", "promote", "shop", "3")
	centreStep(t, exitFine, "version 6 (withdraw to 4), for all", "withdraw", "shop", "5")
	centreStep(t, exitFine, "version 7 (rollback to 1)", "rollback", "shop", "1", "-m", "two\nlines \x1b[2J")
	centreStep(t, exitUsage, "no version 99", "rollback", "shop", "99")
	centreStep(t, exitFine, `"diff": ""`, "diff", "shop", "1", "7", "--json")

	if got := centreStep(t, exitFine, "shop version 7", "pull", "shop"); got.stdout != centrePolicy {
		t.Errorf("pulled %q", got.stdout)
	}
	table := centreStep(t, exitFine, `"two\nlines \x1b[2J"`, "history", "shop", "-n", "3").stdout
	if strings.Count(table, "\n") != 4 {
		t.Errorf("want a heading and three rows:\n%s", table)
	}
	var versions []etcdx.Version
	if err := json.Unmarshal([]byte(centreStep(t, exitFine, "", "history", "shop", "--json").stdout), &versions); err != nil {
		t.Fatal(err)
	}
	if len(versions) != 7 || versions[6].Note != (etcdx.Note{Author: "on-call", Reason: "start"}) {
		t.Errorf("history: %+v", versions)
	}
}

func TestCentreOverTLSWithALogin(t *testing.T) {
	cert, key := selfSigned(t)
	etcd := testserver.StartEtcd(t, "--cert-file", cert, "--key-file", key, "--trusted-ca-file", cert, "--client-cert-auth", "--bcrypt-cost", "4")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	client, err := centreFlags{Endpoints: []string{etcd.URL}, Cacert: cert, Cert: cert, Key: key}.connect(ctx)
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	_, added := client.UserAdd(ctx, "root", "pass:word")
	_, granted := client.UserGrantRole(ctx, "root", "root")
	_, enabled := client.AuthEnable(ctx)
	if err := errors.Join(added, granted, enabled); err != nil {
		t.Fatal(err)
	}

	push := []string{"push", "shop", centreFile(t, centrePolicy), "--author=test", "--endpoints", etcd.URL}
	centreStep(t, exitUsage, "--cacert", append(push, "--command-timeout=300ms")...)
	push = append(push, "--cacert", cert, "--cert", cert, "--key", key)
	centreStep(t, exitUsage, "needs both", append(push, "--user=root")...)
	centreStep(t, exitUsage, "authentication failed", append(push, "--user=root:wrong")...)
	centreStep(t, exitUsage, "is not https", append(push, "--endpoints", strings.Replace(etcd.URL, "https", "http", 1))...)
	centreStep(t, exitFine, "version 1", append(push, "--user=root:pass:word")...)
	centreStep(t, exitFine, "version 2", append(push, "--user=root", "--password=pass:word", "--base=1")...)
}

// selfSigned writes a loopback certificate that serves as CA, server and client.
func selfSigned(t *testing.T) (certFile, keyFile string) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{
		NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	template.Subject.Organization = []string{"test"}
	certDER, certErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	keyDER, keyErr := x509.MarshalPKCS8PrivateKey(key)
	if err := errors.Join(certErr, keyErr); err != nil {
		t.Fatal(err)
	}
	return centreFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}))),
		centreFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})))
}
