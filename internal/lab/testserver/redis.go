package testserver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// Redis is a Redis server that saves nothing, so a restart empties it.
// Its methods must not overlap, Addr aside.
type Redis struct {
	dir     string
	port    int
	args    []string
	ready   string // what the server logs once it has its ports
	process *Process
}

// StartRedis starts a server. The error matches [ErrMissing] if Redis is not
// installed.
func StartRedis() (*Redis, error) {
	return startRedis(false, func() (string, error) { return "", nil })
}

// NewRedis starts a server that lasts as long as the test. See [Require].
func NewRedis(tb testing.TB) *Redis {
	tb.Helper()
	r, err := StartRedis()
	Require(tb, err)
	closeAfter(tb, r.Close)
	return r
}

func closeAfter(tb testing.TB, closeServer func() error) {
	tb.Cleanup(func() {
		if err := closeServer(); err != nil {
			tb.Error(err)
		}
	})
}

// startRedis asks for the settings at each attempt, as they may hold a port.
func startRedis(sentinel bool, settings func() (string, error)) (*Redis, error) {
	for _, program := range []string{"redis-server", "redis-cli"} {
		if _, err := exec.LookPath(program); err != nil {
			return nil, fmt.Errorf("%s %w (apt-get install redis-server)", program, ErrMissing)
		}
	}
	dir, err := os.MkdirTemp("", "llmsched-redis-")
	if err != nil {
		return nil, err
	}
	r := &Redis{dir: dir, args: []string{filepath.Join(dir, "redis.conf")}, ready: "Ready to accept connections"}
	if sentinel {
		r.args, r.ready = append(r.args, "--sentinel"), "+monitor"
	}
	for range 3 {
		if err = r.create(settings); err == nil {
			return r, nil
		}
	}
	return nil, errors.Join(err, r.Close())
}

func (r *Redis) create(settings func() (string, error)) error {
	extra, err := settings()
	if err != nil {
		return err
	}
	if r.port, err = FreePort(); err != nil {
		return err
	}
	config := fmt.Sprintf("bind 127.0.0.1\nport %d\nsave \"\"\nrepl-diskless-sync-delay 0\n%s\n", r.port, extra)
	if err := os.WriteFile(r.args[0], []byte(config), 0o600); err != nil {
		return err
	}
	return r.Start()
}

// Addr returns the server's host and port, which a restart keeps.
func (r *Redis) Addr() string { return "127.0.0.1:" + strconv.Itoa(r.port) }

// Start starts a stopped server again and waits until it accepts connections.
func (r *Redis) Start() error {
	if r.process != nil {
		return nil
	}
	log, err := os.Create(filepath.Join(r.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.CommandContext(context.Background(), "redis-server", r.args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = r.dir, log, log
	if r.process, err = StartProcess(cmd); err != nil {
		return err
	}
	// A connection would prove less: whatever has taken the port would accept it.
	if err := r.process.WaitReady(func() bool { return strings.Contains(r.Log(), r.ready) }); err != nil {
		r.Stop()
		return fmt.Errorf("%w\n%s", err, r.Log())
	}
	return nil
}

// Log returns what the server has logged since it last started.
func (r *Redis) Log() string {
	text, err := os.ReadFile(filepath.Join(r.dir, "log"))
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// Signal sends sig to a running server. SIGSTOP freezes it, with its
// connections open, until SIGCONT.
func (r *Redis) Signal(sig os.Signal) error { return r.process.Signal(sig) }

// Stop kills the server.
func (r *Redis) Stop() {
	if r.process != nil {
		r.process.Stop(os.Kill)
		r.process = nil
	}
}

// Close stops the server and removes its files.
func (r *Redis) Close() error {
	r.Stop()
	return os.RemoveAll(r.dir)
}

// command sends one command and returns the reply as text.
func (r *Redis) command(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), readyTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "redis-cli", append([]string{"-e", "-h", "127.0.0.1", "-p", strconv.Itoa(r.port)}, args...)...)
	cmd.Env = []string{} // The user's password for another server must not come here.
	reply, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("redis-cli %v: %w: %s", args, err, reply)
	}
	return string(reply), nil
}

// waitFor repeats a command until its reply holds want.
func (r *Redis) waitFor(want string, args ...string) error {
	return r.process.WaitReady(func() bool {
		reply, err := r.command(args...)
		return err == nil && strings.Contains(reply, want)
	})
}
