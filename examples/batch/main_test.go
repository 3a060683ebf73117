package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/internal/lab/testserver"
)

func TestANightSavesAndMeetsItsDeadlines(t *testing.T) {
	lines, err := run(t.Context(), t.Output())
	testserver.Require(t, err)
	require.Len(t, lines, len(orders))
	for _, l := range lines {
		assert.Equal(t, l.requests, l.met, l.tenant)
		if l.within == day {
			assert.GreaterOrEqual(t, l.saved(), 0.45, l.tenant)
		}
		if l.cap > 0 {
			assert.LessOrEqual(t, l.paid, l.cap)
		}
	}
}
