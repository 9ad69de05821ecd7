//go:build unix

package testserver

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Database is a Postgres or MariaDB server, whose data outlives a restart.
type Database struct {
	// Addr is where it listens, and DSN how its administrator connects.
	Addr, DSN string

	t       testing.TB
	process *Process
	dir     string
	// account is whom it runs as, if not this process's user.
	account *syscall.Credential
	command []string
	// ready is a command that succeeds once the server takes queries.
	ready []string
}

// StartPostgres runs Postgres, with further settings such as
// "max_connections=10", until the test ends.
func StartPostgres(t testing.TB, settings ...string) *Database {
	t.Helper()
	server := Find(t, offPath("postgres", "/usr/lib/postgresql/*/bin"))
	bin := filepath.Dir(server)
	d := newDatabase(t)
	d.DSN = fmt.Sprintf("postgres://postgres@%s/postgres?sslmode=disable", d.Addr)
	d.mustRun(filepath.Join(bin, "initdb"), "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
	d.command = []string{server, "-D", "data", "-h", "127.0.0.1", "-p", port(d.Addr), "-k", ""}
	// Shared memory in files of its own goes with its folder, even after a kill.
	for _, setting := range append([]string{"fsync=off", "dynamic_shared_memory_type=mmap"}, settings...) {
		d.command = append(d.command, "-c", setting)
	}
	d.ready = []string{filepath.Join(bin, "pg_isready"), "-h", "127.0.0.1", "-p", port(d.Addr), "-U", "postgres"}
	return d.Start()
}

// StartMariaDB runs MariaDB, with further flags, until the test ends.
func StartMariaDB(t testing.TB, flags ...string) *Database {
	t.Helper()
	server := Find(t, offPath("mariadbd", "/usr/sbin"))
	d := newDatabase(t)
	d.DSN = fmt.Sprintf("root@tcp(%s)/test", d.Addr)
	common := []string{"--no-defaults", "--datadir=" + filepath.Join(d.dir, "data"), "--innodb-log-file-size=8M", "--innodb-flush-log-at-trx-commit=2"}
	d.mustRun(slices.Concat([]string{Find(t, "mariadb-install-db")}, common, []string{"--auth-root-authentication-method=normal", "--skip-name-resolve"})...)
	d.command = slices.Concat([]string{server}, common, []string{"--bind-address=127.0.0.1", "--port=" + port(d.Addr), "--socket=socket", "--skip-name-resolve"}, flags)
	d.ready = []string{Find(t, "mariadb-admin"), "--no-defaults", "-h", "127.0.0.1", "-P", port(d.Addr), "-u", "root", "ping"}
	return d.Start()
}

// offPath returns where Debian keeps a program that is not on users' PATH, or
// else its bare name.
func offPath(program, dirs string) string {
	if found, _ := filepath.Glob(filepath.Join(dirs, program)); len(found) > 0 {
		return found[len(found)-1]
	}
	return program
}

func newDatabase(t testing.TB) *Database {
	t.Helper()
	// The parent of a t.TempDir is closed to other users.
	dir, err := os.MkdirTemp("", "database")
	if err != nil {
		t.Fatal(err)
	}
	d := &Database{Addr: FreeAddr(t), t: t, dir: dir}
	t.Cleanup(func() {
		d.shutDown()
		_ = os.RemoveAll(dir)
	})
	if os.Getuid() != 0 {
		return d
	}
	// Neither server will run as root.
	nobody, err := user.Lookup("nobody")
	if err != nil {
		t.Fatal(err)
	}
	uid, _ := strconv.Atoi(nobody.Uid) // Both are numbers on Unix.
	gid, _ := strconv.Atoi(nobody.Gid)
	d.account = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	if err := os.Chown(dir, uid, gid); err != nil {
		t.Fatal(err)
	}
	return d
}

func (d *Database) cmd(command []string) *exec.Cmd {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir = d.dir
	cmd.Env = append(os.Environ(), "TMPDIR="+d.dir, "HOME="+d.dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: d.account}
	return cmd
}

func (d *Database) mustRun(command ...string) {
	d.t.Helper()
	if output, err := d.cmd(command).CombinedOutput(); err != nil {
		d.t.Fatalf("%s: %v\n%s", command[0], err, output)
	}
}

// Start runs the server, on the port and the data of any earlier run, and waits
// until it takes queries.
func (d *Database) Start() *Database {
	d.t.Helper()
	d.process = launch(d.t, d.Addr, d.cmd(d.command))
	for end := time.Now().Add(time.Minute); d.cmd(d.ready).Run() != nil; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(end) {
			d.t.Fatalf("%s takes no queries", d.command[0])
		}
	}
	return d
}

// Freeze stops the server where it is, with its connections open.
func (d *Database) Freeze() { d.stop() }

// Thaw lets a frozen server go on.
func (d *Database) Thaw() {
	signal(append(d.children(), d.process.Pid), syscall.SIGCONT)
}

// Kill ends the server as a crash would, and waits for it to go.
func (d *Database) Kill() {
	children := d.stop()
	signal(children, syscall.SIGKILL)
	// A stopped parent cannot reap them, so they stay as zombies, with nothing open.
	d.await(children, "Z")
	d.process.Stop()
}

// shutDown lets Postgres free its System V memory, which a kill would leave.
func (d *Database) shutDown() {
	if d.process == nil || d.process.Signal(syscall.SIGQUIT) != nil {
		return
	}
	d.Thaw()
	select {
	case <-d.process.exited:
	case <-time.After(10 * time.Second):
		d.Kill()
	}
}

// stop stops the server, and then the children, of which it can now start no more.
func (d *Database) stop() (children []int) {
	parent := []int{d.process.Pid}
	signal(parent, syscall.SIGSTOP)
	d.await(parent, "T")
	children = d.children()
	signal(children, syscall.SIGSTOP)
	d.await(children, "TZ")
	return children
}

// children lists the server's own processes. Each of Postgres's is in a group of
// its own, so no one signal reaches them all.
func (d *Database) children() (pids []int) {
	output, _ := exec.Command(Find(d.t, "pgrep"), "-P", strconv.Itoa(d.process.Pid)).Output() // It fails if there are none.
	for field := range strings.FieldsSeq(string(output)) {
		if pid, err := strconv.Atoi(field); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

// await waits until each process is gone, or in one of the states that ps prints.
func (d *Database) await(pids []int, states string) {
	for _, pid := range pids {
		for end := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
			state, _ := exec.Command(Find(d.t, "ps"), "-o", "state=", "-p", strconv.Itoa(pid)).Output() // It fails if it is gone.
			if len(state) == 0 || strings.ContainsAny(string(state), states) {
				break
			}
			if time.Now().After(end) {
				d.t.Fatalf("process %d is in state %s, want %s", pid, state, states)
			}
		}
	}
}

func signal(pids []int, s syscall.Signal) {
	for _, pid := range pids {
		_ = syscall.Kill(pid, s) // It may have ended by itself.
	}
}
