package testserver

import (
	"errors"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPostgresKeepsDataAcrossARestartAndLeavesNothing(t *testing.T) {
	p := NewPostgres(t, PostgresConfig{})
	query := func(url, sql string) string {
		out, err := exec.CommandContext(t.Context(), filepath.Join(p.bin, "psql"), "-XqAtc", sql, url).CombinedOutput()
		require.NoError(t, err, string(out))
		return strings.TrimSpace(string(out))
	}
	first, second := p.Database(t), p.Database(t)
	query(first, "CREATE TABLE kept AS SELECT 42 AS n")

	p.Stop()
	_, err := new(net.Dialer).DialContext(t.Context(), "tcp", p.Addr())
	require.Error(t, err)
	require.NoError(t, p.Start())

	assert.Equal(t, "42", query(first, "SELECT n FROM kept"))
	assert.Equal(t, "t", query(second, "SELECT to_regclass('kept') IS NULL"))

	process := p.process
	require.NoError(t, p.Close())
	assert.NotNil(t, process.cmd.ProcessState)
	assert.NoDirExists(t, p.dir)
}

type verdict struct {
	testing.TB

	ended string
}

func (v *verdict) Skipf(string, ...any) { v.ended = "skip" }
func (v *verdict) Fatal(...any)         { v.ended = "fail" }

func TestAMissingServerSkipsExceptInCI(t *testing.T) {
	missing := fmt.Errorf("some %w", ErrMissing)
	for _, c := range []struct {
		ci   string
		err  error
		want string
	}{
		{"", missing, "skip"},
		{"true", missing, "fail"},
		{"", errors.New("crashed"), "fail"},
		{"true", nil, ""},
	} {
		t.Setenv("CI", c.ci)
		v := &verdict{TB: t}
		Require(v, c.err)
		assert.Equal(t, c.want, v.ended, "CI=%q, error %v", c.ci, c.err)
	}
}
