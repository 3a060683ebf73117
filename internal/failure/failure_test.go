package failure_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/llmsched/llmsched/internal/failure"
)

func TestWhatFollowsFromAReply(t *testing.T) {
	for status, want := range map[int]struct {
		blame          failure.Blame
		retried, moves bool
	}{
		400: {failure.Tenant, false, false},
		401: {failure.Provider, false, true},
		402: {failure.Account, false, true},
		404: {failure.Unclear, false, false},
		413: {failure.Tenant, false, true},
		429: {failure.Nobody, true, true},
		503: {failure.Provider, true, true},
	} {
		class := failure.Reply{Status: status}.Class()
		assert.Equal(t, want.blame, class.Blame(status), status)
		assert.Equal(t, want.retried, class.Retried(), status)
		assert.Equal(t, want.moves, class.Moves(), status)
	}
}

func TestThrottleSeesOnlyRealRateLimitsAs429(t *testing.T) {
	assert.Equal(t, 429, failure.RateLimit.ThrottleStatus(400))
	assert.Equal(t, 400, failure.Billing.ThrottleStatus(429))
}

func TestErrorsWithoutAReply(t *testing.T) {
	for _, c := range []struct {
		err    error
		class  failure.Class
		unsent bool
	}{
		{context.Canceled, failure.Cancelled, false},
		{context.DeadlineExceeded, failure.Cancelled, false},
		{&net.OpError{Op: "dial", Err: io.EOF}, failure.Outage, true},
		{&net.OpError{Op: "read", Err: io.EOF}, failure.Outage, false},
		{&net.DNSError{}, failure.Outage, true},
		{errors.New("the user's own"), failure.Unknown, false},
	} {
		wrapped := fmt.Errorf("calling: %w", c.err)
		assert.Equal(t, c.class, failure.OfError(wrapped), c.err)
		assert.Equal(t, c.unsent, failure.NeverConnected(wrapped), c.err)
	}
}

func TestBackoffDoublesUpToItsCeiling(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for failed, ceiling := range map[int]time.Duration{1: time.Second, 3: 4 * time.Second, 200: 30 * time.Second} {
		least, most := ceiling, time.Duration(0)
		for range 1000 {
			pause := failure.Backoff(random, time.Second, failed)
			least, most = min(least, pause), max(most, pause)
		}
		assert.InEpsilon(t, ceiling/2, least, 0.02)
		assert.InEpsilon(t, ceiling, most, 0.02)
	}
}
