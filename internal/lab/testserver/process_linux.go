package testserver

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"syscall"
)

func attributes(cmd *exec.Cmd) *syscall.SysProcAttr {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	return cmd.SysProcAttr
}

func endWithParent(cmd *exec.Cmd) {
	if attr := attributes(cmd); attr.Pdeathsig == 0 {
		attr.Pdeathsig = syscall.SIGKILL
	}
}

// preparePostgres sets up a command that works in dir. PostgreSQL refuses to
// run as root, so under root both go to an unprivileged account.
func preparePostgres(cmd *exec.Cmd, dir string) error {
	// Unlike SIGKILL, this lets the server release its shared memory.
	attributes(cmd).Pdeathsig = syscall.SIGQUIT
	if os.Geteuid() != 0 {
		return nil
	}
	account, err := user.Lookup("nobody")
	if err != nil {
		return fmt.Errorf("find an account for PostgreSQL: %w", err)
	}
	uid, uidErr := strconv.ParseUint(account.Uid, 10, 31)
	gid, gidErr := strconv.ParseUint(account.Gid, 10, 31)
	if uidErr != nil || gidErr != nil {
		return fmt.Errorf("account %s has the unusable IDs %s:%s", account.Username, account.Uid, account.Gid)
	}
	attributes(cmd).Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	return os.Chown(dir, int(uid), int(gid))
}
