package testserver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
)

// PostgresConfig configures a server. The zero value suits tests.
type PostgresConfig struct {
	// Durable makes commits wait for the disk, as in production. Benchmarks need it.
	Durable bool
}

// Postgres is a PostgreSQL server that trusts every loopback connection.
// Stop, Start and Close must not overlap; the other methods may.
type Postgres struct {
	config    PostgresConfig
	bin, dir  string
	port      int
	process   *Process
	databases atomic.Int64
}

// StartPostgres creates a cluster, which takes a second or two, and starts its
// server. The error matches [ErrMissing] if PostgreSQL is not installed.
func StartPostgres(config PostgresConfig) (*Postgres, error) {
	bin, err := findPostgres()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "llmsched-postgres-")
	if err != nil {
		return nil, err
	}
	p := &Postgres{config: config, bin: bin, dir: dir}
	if err := p.create(); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

// NewPostgres starts a server that lasts as long as the test. See [Require].
func NewPostgres(tb testing.TB, config PostgresConfig) *Postgres {
	tb.Helper()
	p, err := StartPostgres(config)
	Require(tb, err)
	tb.Cleanup(func() {
		if err := p.Close(); err != nil {
			tb.Error(err)
		}
	})
	return p
}

// findPostgres looks on PATH, and then where Debian keeps each major version.
func findPostgres() (string, error) {
	if path, err := exec.LookPath("initdb"); err == nil {
		path, err = filepath.EvalSymlinks(path)
		return filepath.Dir(path), err
	}
	paths, err := filepath.Glob("/usr/lib/postgresql/[1-9][0-9]/bin/initdb")
	if err != nil || len(paths) == 0 {
		return "", fmt.Errorf("PostgreSQL %w (apt-get install postgresql)", ErrMissing)
	}
	return filepath.Dir(slices.Max(paths)), nil
}

func (p *Postgres) create() error {
	err := p.run("initdb", "--pgdata=data", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync")
	if err != nil {
		return err
	}
	for range 3 {
		if p.port, err = FreePort(); err != nil {
			return err
		}
		if err = p.Start(); err == nil {
			break
		}
	}
	return err
}

// Addr returns the server's host and port, which a restart keeps.
func (p *Postgres) Addr() string { return "127.0.0.1:" + strconv.Itoa(p.port) }

// CreateDatabase creates an empty database and returns its URL.
func (p *Postgres) CreateDatabase() (string, error) {
	name := "db" + strconv.FormatInt(p.databases.Add(1), 10)
	if err := p.run("createdb", "--host=127.0.0.1", "--port="+strconv.Itoa(p.port), "--username=postgres", name); err != nil {
		return "", err
	}
	return "postgres://postgres@" + p.Addr() + "/" + name + "?sslmode=disable", nil
}

// Database is CreateDatabase for a test, which fails on an error.
func (p *Postgres) Database(tb testing.TB) string {
	tb.Helper()
	url, err := p.CreateDatabase()
	Require(tb, err)
	return url
}

// Start starts a stopped server again, with the same port and data, and waits
// until it accepts connections.
func (p *Postgres) Start() error {
	if p.process != nil {
		return nil
	}
	cmd, err := p.command("postgres", "-D", "data", "-p", strconv.Itoa(p.port),
		"--listen_addresses=127.0.0.1", "--unix_socket_directories=", "--max_connections=200",
		"--fsync="+strconv.FormatBool(p.config.Durable))
	if err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(p.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	if p.process, err = StartProcess(cmd); err != nil {
		return err
	}
	if err := p.process.WaitReady(p.ready); err != nil {
		p.Stop()
		return fmt.Errorf("%w\n%s", err, p.Log())
	}
	return nil
}

// ready reads the server's own status file. A connection would prove less:
// whatever has taken the port would accept it.
func (p *Postgres) ready() bool {
	const statusLine = 7
	text, err := os.ReadFile(filepath.Join(p.dir, "data", "postmaster.pid"))
	lines := strings.Split(string(text), "\n")
	return err == nil && len(lines) > statusLine &&
		lines[0] == strconv.Itoa(p.process.cmd.Process.Pid) && strings.TrimSpace(lines[statusLine]) == "ready"
}

// Log returns what the server has logged since it last started.
func (p *Postgres) Log() string {
	text, err := os.ReadFile(filepath.Join(p.dir, "log"))
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// Stop ends the server as a crash would: connections drop, and the next Start
// recovers what was committed.
func (p *Postgres) Stop() {
	if p.process != nil {
		p.process.Stop(syscall.SIGQUIT)
		p.process = nil
	}
}

// Close stops the server and removes its files.
func (p *Postgres) Close() error {
	p.Stop()
	return os.RemoveAll(p.dir)
}

func (p *Postgres) command(program string, args ...string) (*exec.Cmd, error) {
	cmd := exec.CommandContext(context.Background(), filepath.Join(p.bin, program), args...)
	cmd.Dir = p.dir
	// The user's PG variables could point a client program at another server.
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "LC_ALL=C"}
	return cmd, preparePostgres(cmd, p.dir)
}

func (p *Postgres) run(program string, args ...string) error {
	cmd, err := p.command(program, args...)
	if err != nil {
		return err
	}
	var output strings.Builder
	cmd.Stdout, cmd.Stderr = &output, &output
	process, err := StartProcess(cmd)
	if err != nil {
		return err
	}
	<-process.Done()
	if !cmd.ProcessState.Success() {
		return fmt.Errorf("%s: %v\n%s", program, cmd.ProcessState, &output)
	}
	return nil
}
