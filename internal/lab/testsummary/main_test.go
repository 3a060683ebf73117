package main

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestShowsFailuresCrashesAndSkipsButNotPasses(t *testing.T) {
	const events = `{"Action":"build-output","Output":"x.go:1: undefined: y\n"}
{"Action":"output","Package":"p","Test":"TestGood","Output":"chatter\n"}
{"Action":"pass","Package":"p","Test":"TestGood"}
{"Action":"output","Package":"p","Test":"TestRedis","Output":"    r_test.go:9: no redis-server\n"}
{"Action":"output","Package":"p","Test":"TestRedis","Output":"--- SKIP: TestRedis (0.00s)\n"}
{"Action":"skip","Package":"p","Test":"TestRedis"}
{"Action":"output","Package":"p","Test":"TestBad","Output":"=== RUN   TestBad\n"}
{"Action":"output","Package":"p","Test":"TestBad","Output":"got 1, want 2\n"}
{"Action":"fail","Package":"p","Test":"TestBad"}
{"Action":"output","Package":"p","Test":"TestHang","Output":"panic: test timed out\n"}
{"Action":"output","Package":"p","Output":"FAIL p\n"}
{"Action":"fail","Package":"p"}
`
	var out strings.Builder
	require.NoError(t, summarize(strings.NewReader(events), &out))
	assert.Equal(t, `x.go:1: undefined: y
got 1, want 2
FAIL p
panic: test timed out

Skipped:
  p TestRedis: r_test.go:9: no redis-server

1 passed, 2 failed, 1 skipped
`, out.String())
}

func TestFailsWhenTheCommandFails(t *testing.T) {
	assert.NoError(t, run([]string{"go", "version"}, io.Discard))
	assert.Error(t, run([]string{"go", "env", "-no-such-flag"}, io.Discard))
}
