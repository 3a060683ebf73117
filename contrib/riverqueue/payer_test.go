package riverqueue_test

import (
	"context"
	"testing"
	"time"

	"github.com/riverqueue/river/rivertype"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

func TestUsersLimitAndRunsBudgetHoldUpNoColleague(t *testing.T) {
	t.Parallel()
	r := newRig(t, rigConfig{scheduler: scheduler.Config{
		Prices: spendcap.Prices{"model": {Input: 1e6 * spendcap.Cent}},
		Plan: func(context.Context, string) (scheduler.Plan, error) {
			return scheduler.Plan{UserLimits: admission.Limits{RequestsPerMinute: 1}}, nil
		},
	}})
	r.start()
	ann := task{Tenant: "x", Tokens: 1, User: "ann"}
	run := task{Tenant: "x", Tokens: 1, Budgets: []spendcap.Budget{{Cap: spendcap.Cent, Period: spendcap.Lifetime, Shared: "run"}}}
	r.awaitState(r.insert(ann, nil), rivertype.JobStateCompleted)
	r.awaitState(r.insert(run, nil), rivertype.JobStateCompleted)
	for range 10 {
		r.insert(ann, nil)
	}
	r.awaitState(r.insert(run, nil), rivertype.JobStateCancelled)
	r.awaitState(r.insert(task{Tenant: "x", Tokens: 1, User: "bob"}, nil), rivertype.JobStateCompleted)
	totals, err := r.scheduler.Totals(t.Context(), spendcap.Query{Tenant: "x", User: "ann"})
	require.NoError(t, err)
	require.EqualValues(t, 1, totals[0].Calls)
}

func TestFirstJobsSpentDailyBudgetDoesNotScreenOutItsTenant(t *testing.T) {
	t.Parallel()
	r := newRig(t, rigConfig{scheduler: scheduler.Config{Prices: spendcap.Prices{"model": {Input: spendcap.Dollar}}}})
	daily := []spendcap.Budget{{Cap: spendcap.Cent, Shared: "ann", Private: true}}
	require.NoError(t, r.scheduler.Adjust(t.Context(), spendcap.Adjustment{Tenant: "x", Amount: spendcap.Cent, Budgets: daily}))
	r.insert(task{Tenant: "x", Tokens: 1, Budgets: daily, MaxWait: 48 * time.Hour}, nil)
	colleague := r.insert(task{Tenant: "x", Tokens: 1}, nil)
	r.start()
	r.awaitState(colleague, rivertype.JobStateCompleted)
}
