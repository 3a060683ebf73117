package sdktest

import (
	"context"
	"sync"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	fake "github.com/llmsched/llmsched/internal/lab/fakeprovider"
	"github.com/llmsched/llmsched/quota"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/transport"
	"github.com/llmsched/llmsched/spendcap"
)

var everyCall = []scenario{
	{"usage is the provider's, kind by kind", usageMatches},
	{"limits are learned from the headers", learnsLimits},
	{"concurrent calls add up to the bill", concurrentCalls},
	{"missing usage is estimated, not free", missingUsage},
	{"a held permit is charged once", heldPermit},
	{"a 429 is waited out", rateLimitedOnce},
	{"a lasting 429 is tried four times", lasting(fake.RateLimited, attempts)},
	{"a short outage is ridden out", shortOutage},
	{"a lasting outage is tried four times", lasting(fake.Outage, attempts)},
	{"a bad request is tried once", lasting(fake.BadRequest, 1)},
	{"a rejected key is tried once", lasting(fake.Unauthorized, 1)},
	{"a billing error is tried once and closes the route", billingError},
	{"a billing error moves the call to its fallback", fallsBack(fake.Billing, 1)},
	{"an outage moves the call to its fallback", fallsBack(fake.Outage, attempts)},
	{"a dry member of a pool loses no call", memberFails(fake.Billing)},
	{"a member of a pool that is down loses no call", memberFails(fake.Outage)},
	{"our refusal is found by errors.As and not retried", ownRefusal},
	{"a call with no tenant is refused", noTenant},
}

var plainCalls = []scenario{
	{"the SDK's own 429 is a rate limit", ownError(fake.RateLimited, scheduler.ClassRateLimit)},
	{"the SDK's own billing error is one", ownError(fake.Billing, scheduler.ClassBilling)},
	{"the SDK's own 400 is the caller's", ownError(fake.BadRequest, scheduler.ClassCaller)},
	{"a reply cut short is not free", cutReply},
	{"a provider that hangs up is tried four times", hangsUp},
}

func usageMatches(r *rig) {
	r.succeed(transport.WithPriority(r.ctx, scheduler.Interactive))

	r.requireOneRetryLayer(1, 1)
	record, entry := r.requireBillsAgree()[0], r.primary.Log()[0]
	assert.Positive(r, entry.Cost)
	assert.Equal(r, r.streamed, entry.Stream)
	assert.Equal(r, billed(entry), record.Usage)
	assert.Equal(r, r.sdk.Model, record.Model)
	assert.Equal(r, spendcap.Succeeded, record.Outcome)
	assert.False(r, record.Estimated)
}

func learnsLimits(r *rig) {
	r.succeed(r.ctx)

	routes := r.scheduler.Snapshot().Routes
	require.Len(r, routes, 1)
	learned := map[quota.Unit]int64{}
	for _, limit := range routes[0].Quota.Limits {
		learned[limit.Unit] = limit.Limit
	}
	if r.sdk.NoHeaders {
		assert.Empty(r, learned)
	} else {
		assert.Equal(r, map[quota.Unit]int64{quota.Requests: requestLimit, quota.Tokens: tokenLimit}, learned)
	}
}

func concurrentCalls(r *rig) {
	const calls = 12
	var wg sync.WaitGroup
	for i := range int64(calls) {
		wg.Go(func() {
			_, err := r.call(r.ctx, fake.Prompt(fake.Usage{Input: 1 + i*i*40, CacheRead: i % 3 * 128, CacheWrite: i % 2 * 77, Output: 1 + i*9, Reasoning: i}))
			assert.NoError(r, err)
		})
	}
	wg.Wait()
	r.requireOneRetryLayer(calls, calls)
	r.requireBillsAgree()
}

func missingUsage(r *rig) {
	r.primary.Script(fake.NoUsage)
	r.succeed(r.ctx)

	record := r.settled(1)[0]
	assert.True(r, record.Estimated)
	assert.GreaterOrEqual(r, prompt(record.Usage), prompt(billed(r.primary.Log()[0]))*85/100)
}

func heldPermit(r *rig) {
	call := scheduler.Call{Tenant: tenant, Model: r.sdk.Model, Priority: scheduler.Batch, Input: 2000}
	r.primary.Script(fake.Outage)
	require.NoError(r, r.scheduler.Do(r.ctx, call, func(ctx context.Context, _ *scheduler.Permit) error {
		_, err := r.call(ctx, fake.Prompt(usage))
		return err
	}))
	r.requireOneRetryLayer(2, 2)
	r.requireBillsAgree()
}

func rateLimitedOnce(r *rig) {
	r.primary.Script(fake.RateLimited)
	r.succeed(r.ctx)

	r.requireOneRetryLayer(1, 2)
	r.requireBillsAgree()
	log := r.primary.Log()
	assert.GreaterOrEqual(r, log[1].At.Sub(log[0].At), retryAfter)
}

func shortOutage(r *rig) {
	r.primary.Script(fake.Outage, fake.Outage)
	r.succeed(r.ctx)

	r.requireOneRetryLayer(1, 3)
	r.requireBillsAgree()
}

// lasting checks that a failure that never ends costs nothing, and reaches the caller in the SDK's own error.
func lasting(fault fake.Fault, requests int) func(*rig) {
	return func(r *rig) {
		r.primary.Fail(fault)
		err := r.fail(r.ctx)

		r.requireOneRetryLayer(1, requests)
		r.requireBillsAgree()
		assert.Zero(r, r.spent())
		assert.Equal(r, r.primary.Log()[0].Status, r.sdk.Status(err), "%T: %[1]v", err)
	}
}

func billingError(r *rig) {
	lasting(fake.Billing, 1)(r)

	assert.ErrorIs(r, r.fail(transport.WithPriority(r.ctx, scheduler.Interactive)), scheduler.ErrOutOfCredit)
	r.requireOneRetryLayer(2, 1)
}

func ownRefusal(r *rig) {
	err := r.fail(transport.WithTenant(r.ctx, brokeTenant))

	var refusal *scheduler.Refusal
	require.ErrorAs(r, err, &refusal)
	assert.Equal(r, brokeTenant, refusal.Tenant)
	assert.ErrorIs(r, err, scheduler.ErrBudgetExceeded)
	r.requireOneRetryLayer(1, 0)
}

func noTenant(r *rig) {
	assert.ErrorIs(r, r.fail(r.Context()), scheduler.ErrNoTenant)
	r.requireOneRetryLayer(1, 0)
}

func cutReply(r *rig) {
	r.primary.Script(fake.Drop)
	_ = r.fail(r.ctx) // each SDK has its own error for this

	r.requireOneRetryLayer(1, 1)
	record := r.settled(1)[0]
	assert.True(r, record.Estimated)
	assert.GreaterOrEqual(r, prompt(record.Usage), prompt(billed(r.primary.Log()[0]))*85/100)
}

func hangsUp(r *rig) {
	r.primary.Fail(fake.Reset)
	_ = r.fail(r.ctx) // each SDK has its own error for this
	r.requireOneRetryLayer(1, attempts)
}

func prompt(u spendcap.Usage) int64 { return u.Input + u.CacheRead + u.CacheWrite }
