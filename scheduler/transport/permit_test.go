package transport_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

func TestWhatTheHolderAddsAndWhatRequestsUseAreSummed(t *testing.T) {
	for _, order := range []string{"ar", "ra", "rara"} {
		r := newRig(t, scheduler.Config{}, answer(200, usageReply))
		permit, err := r.scheduler.Acquire(t.Context(), scheduler.Call{Tenant: "worker", Model: "m"})
		require.NoError(t, err)
		for _, step := range order {
			if step == 'a' {
				permit.Add(spendcap.Usage{Input: 1_000_000}, false)
			} else {
				require.NoError(t, r.chat(permit.Context()).err)
			}
		}
		require.NoError(t, permit.Done(nil))
		each := spendcap.Dollar + 50*spendcap.Dollar/1_000_000
		assert.Equal(t, spendcap.Money(len(order)/2)*each, r.onlyRecord().Cost, order)
	}
}

func TestRetryDateIsReadOnTheSchedulersClock(t *testing.T) {
	mock := clock.NewMock()
	mock.Set(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC))
	date := mock.Now().Add(5 * time.Second).Format(http.TimeFormat)
	r := newRig(t, scheduler.Config{Clock: mock, Retry: scheduler.Retry{Attempts: 1}}, answer(429, "{}", "Retry-After", date))
	assert.Equal(t, 429, r.chat(r.ctx).status)
	assert.InDelta(t, 5, r.scheduler.Snapshot().Routes[0].Quota.PausedFor.Seconds(), 0.5)
}
