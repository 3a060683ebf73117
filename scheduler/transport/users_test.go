package transport_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/transport"
	"github.com/llmsched/llmsched/spendcap"
)

const tinyReply = `{"choices":[],"usage":{"prompt_tokens":10,"completion_tokens":20}}`

func TestBudgetsOnTheContextAreNeverIgnored(t *testing.T) {
	r := newRig(t, scheduler.Config{}, answer(200, tinyReply))
	run := spendcap.Budget{Cap: 1, Period: spendcap.Lifetime, Shared: "run"}
	ctx := transport.WithBudgets(transport.WithBudgets(r.ctx, run), spendcap.Budget{Cap: spendcap.Dollar, Shared: "ann"})
	require.ErrorIs(t, r.chat(ctx).err, scheduler.ErrBudgetExceeded)
	require.ErrorIs(t, r.do(r.request(ctx, chatURL, "not JSON")).err, scheduler.ErrUnpriced)
	require.NoError(t, r.scheduler.Do(r.ctx, scheduler.Call{Tenant: "acme", Model: "m"}, func(ctx context.Context, _ *scheduler.Permit) error {
		require.ErrorIs(t, r.chat(transport.WithBudgets(ctx, run)).err, scheduler.ErrInvalidCall)
		return nil
	}))
	require.Empty(t, r.sent())
}

func TestUserWaitsForTheLimitAndPaysOnlyOnOurKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		plan := scheduler.Plan{UserLimits: admission.Limits{RequestsPerMinute: 1}, Markup: 2, OwnKeyFree: true}
		r := newRig(t, planned(plan), answer(200, tinyReply), transport.OwnKeys())
		ctx := transport.WithMaxWait(transport.WithUser(r.ctx, "ann"), 2*time.Minute)
		require.NoError(t, r.chat(ctx).err)
		require.ErrorIs(t, r.chat(ctx).err, scheduler.ErrTenantLimit)
		require.NoError(t, r.chat(transport.WithWaitForLimit(ctx), "Authorization", "Bearer theirs").err)
		ours, theirs := r.records()[0], r.records()[1]
		require.Equal(t, []spendcap.Money{100_000, 50_000, 0, 50_000}, []spendcap.Money{ours.Cost, ours.ProviderCost, theirs.Cost, theirs.ProviderCost})
		require.Equal(t, "ann", theirs.User)
		require.Equal(t, time.Minute, theirs.Wait)
	})
}
