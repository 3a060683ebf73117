package testserver

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// NewPgBouncer starts PgBouncer in transaction mode in front of the server, for as long
// as the test lasts, and returns its address. It hands out its sessions in turn, so that
// whatever a client leaves in one is soon missed. See [Require].
func (p *Postgres) NewPgBouncer(tb testing.TB) (addr string) {
	tb.Helper()
	program, err := exec.LookPath("pgbouncer")
	if err != nil {
		if program, err = exec.LookPath("/usr/sbin/pgbouncer"); err != nil {
			Require(tb, fmt.Errorf("PgBouncer %w (apt-get install pgbouncer)", ErrMissing))
		}
	}
	for range 3 {
		var process *Process
		if process, addr, err = p.startPgBouncer(program); err == nil {
			tb.Cleanup(func() { process.Stop(syscall.SIGKILL) })
			break
		}
	}
	Require(tb, err)
	return addr
}

func (p *Postgres) startPgBouncer(program string) (*Process, string, error) {
	port, err := FreePort()
	if err != nil {
		return nil, "", err
	}
	name := filepath.Join(p.dir, "pgbouncer-"+strconv.Itoa(port))
	config := fmt.Sprintf("[databases]\n* = host=127.0.0.1 port=%d user=postgres\n[pgbouncer]\n"+
		"listen_addr = 127.0.0.1\nlisten_port = %d\nunix_socket_dir =\nauth_type = any\nlogfile = %s.log\n"+
		"pool_mode = transaction\nserver_round_robin = 1\nmax_client_conn = 500\n", p.port, port, name)
	cmd := exec.Command(program, "--quiet", name+".ini") //nolint:noctx // Process.Stop ends it
	//nolint:gosec // under root another account reads the file
	if err := errors.Join(os.WriteFile(name+".ini", []byte(config), 0o644), preparePostgres(cmd, p.dir)); err != nil {
		return nil, "", err
	}
	process, err := StartProcess(cmd)
	if err != nil {
		return nil, "", err
	}
	err = process.WaitReady(func() bool {
		log, _ := os.ReadFile(name + ".log") // it may not be there yet
		return strings.Contains(string(log), "process up")
	})
	if err != nil {
		process.Stop(syscall.SIGKILL)
	}
	return process, "127.0.0.1:" + strconv.Itoa(port), err
}
