package scheduler_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

//nolint:staticcheck // programs still use the old names
func TestDeprecatedNamesMatchTheSameRefusals(t *testing.T) {
	budget := &scheduler.Refusal{Reason: scheduler.ReasonBudget}
	for _, name := range []error{scheduler.ErrBudgetExceeded, scheduler.ErrQuotaExceeded, spendcap.ErrBudgetExceeded, spendcap.ErrQuotaExceeded} {
		assert.ErrorIs(t, budget, name)
	}
	limit := &scheduler.Refusal{Reason: scheduler.ReasonRateLimited}
	assert.ErrorIs(t, limit, scheduler.ErrTenantLimit)
	assert.ErrorIs(t, limit, scheduler.ErrRateLimited)
	assert.NotErrorIs(t, limit, scheduler.ErrQuotaExceeded)
	assert.Equal(t, "rate_limited", scheduler.ReasonTenantLimit.String(), "metric labels and JSON keep the released name")
}
