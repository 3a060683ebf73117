package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNoCallIsLost(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out))
	assert.Regexp(t, `key-2 served +\d+ and refused [23]; out of credit: true`, out.String())
	assert.Contains(t, out.String(), "0 of 300 calls lost")
}
