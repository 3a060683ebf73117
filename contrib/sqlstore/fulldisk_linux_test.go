package sqlstore_test

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/contrib/sqlstore"
	"github.com/llmsched/llmsched/internal/lab/testserver"
)

const diskVariable = "SQLSTORE_TEST_DISK"

// smallDisk returns a folder of 96 MB, or else "" once the test has run in a child process.
// The child has mounts of its own, so the disk goes when it does.
func smallDisk(t *testing.T) string {
	if dir := os.Getenv(diskVariable); dir != "" {
		if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=96m"); err != nil {
			t.Skipf("this machine does not allow a mount: %v", err)
		}
		return dir
	}
	dir, err := os.MkdirTemp("", "llmsched-disk-") //nolint:usetesting // PostgreSQL's account cannot enter a TempDir
	require.NoError(t, err)
	defer func() { assert.NoError(t, os.Remove(dir)) }()
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), diskVariable+"="+dir, "TMPDIR="+dir)
	child.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	output, err := child.CombinedOutput()
	if errors.Is(err, os.ErrPermission) || err == nil && bytes.Contains(output, []byte("--- SKIP")) {
		t.Skipf("no small disk: %v %s", err, output)
	}
	require.NoError(t, err, "%s", output)
	return ""
}

func TestFullPostgresDiskLosesNothing(t *testing.T) {
	t.Parallel()
	disk := smallDisk(t)
	if disk == "" {
		return
	}
	postgres := testserver.NewPostgres(t, testserver.PostgresConfig{})
	p, ballast := place(postgres.Database(t)), filepath.Join(disk, "ballast")
	store, written := p.open(t), 0
	next := func() error {
		err := settle(within(t, patience), store, entry(strconv.Itoa(written), "a", 1))
		if err == nil {
			written++
		}
		return err
	}
	fill := func() { require.ErrorIs(t, os.WriteFile(ballast, make([]byte, 96<<20), 0o600), syscall.ENOSPC) }
	require.NoError(t, next())

	// A table cannot grow.
	for fill(); next() == nil; {
		require.Less(t, written, 5000)
	}
	require.ErrorIs(t, next(), sqlstore.ErrFull)
	require.NoError(t, os.Remove(ballast))
	assert.Len(t, records(t, store), written)
	require.NoError(t, next())

	// The write-ahead log cannot, which stops the server.
	console := p.console(t)
	require.NoError(t, console.PingContext(t.Context()))
	fill()
	_, err := console.ExecContext(t.Context(), `SELECT pg_logical_emit_message(true, 'fill', repeat('x', 64000000))`)
	require.Error(t, err)
	require.Eventually(t, func() bool { return next() != nil }, patience, time.Millisecond)
	require.NoError(t, os.Remove(ballast))
	postgres.Stop()
	require.NoError(t, postgres.Start())
	require.NoError(t, next())
	assert.Len(t, records(t, store), written)
	assert.EqualValues(t, written, standing(t, store, "a", "").Spent)
}
