package main

import (
	"context"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/llmsched/llmsched/examples/internal/compare"
	"github.com/llmsched/llmsched/internal/lab/trace"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// short is the built-in scenario with a smaller import, and the rest four times as fast.
func short() scenario {
	sc := builtIn()
	sc.calls, sc.timeLimit = sc.calls[300:], time.Minute
	for i := range sc.calls {
		sc.calls[i].at /= 4
	}
	return sc
}

func TestTheSchedulerProtectsWhatFIFODoesNot(t *testing.T) {
	sc := short()
	fifo, scheduled, err := playBoth(t.Context(), sc, io.Discard)
	require.NoError(t, err)

	for _, got := range []result{fifo, scheduled} {
		all := compare.Sum("", compare.Rows(got.tenants, got.tenants)).FIFO
		assert.Equal(t, len(sc.calls), all.Calls)
		assert.Zero(t, all.Expired)
		assert.Equal(t, spendcap.Money(got.provider.fake.Load().Bill()), all.Spend)
		assert.Equal(t, got.provider.fake.Load().Count(http.StatusTooManyRequests), all.RateLimited)
		assert.Equal(t, 200, got.tenants["importer"].Served)
	}
	assert.Greater(t, fifo.tenants["trial"].Spend, sc.caps["trial"])
	assert.LessOrEqual(t, scheduled.tenants["trial"].Spend, sc.caps["trial"])
	assert.Positive(t, scheduled.tenants["trial"].Served)
	assert.Equal(t, 50, fifo.tenants["broken"].Failed)
	assert.Equal(t, 50, scheduled.tenants["broken"].Failed+scheduled.tenants["broken"].Refused)

	behindImport, _ := fifo.tenants["small-1"].Wait(0.5)
	besideImport, _ := scheduled.tenants["small-1"].Wait(0.5)
	assert.Less(t, besideImport, behindImport)

	var out strings.Builder
	report(&out, sc, fifo, scheduled)
	assert.Regexp(t, `(?m)^importer +200 .* 160k → 160k +\$0\.84 → \$0\.84 `, out.String())
}

func TestARunEndsAtItsTimeLimit(t *testing.T) {
	sc := builtIn()
	sc.timeLimit = 200 * time.Millisecond
	var out strings.Builder
	require.NoError(t, show(t.Context(), sc, &out))
	assert.Regexp(t, `(?m)^all +639 `, out.String())
	assert.Contains(t, out.String(), "count as expired")
}

func TestAnInterruptEndsTheDemo(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	interrupt()
	assert.ErrorIs(t, show(ctx, builtIn(), io.Discard), context.Canceled)
}

func TestARenewedProviderForgetsItsLogAndGoesOn(t *testing.T) {
	sc := builtIn()
	p := startProvider(sc)
	defer p.close()
	for range 2 {
		got, err := p.complete(t.Context(), call{input: 10})
		require.NoError(t, err)
		assert.Equal(t, http.StatusOK, got.status)
		assert.Len(t, p.fake.Load().Log(), 1)
		p.renew(sc)
	}
}

func hourOf(n int, c trace.Call) trace.Trace {
	var t trace.Trace
	for i := range n {
		c.At = time.Hour / time.Duration(max(n-1, 1)) * time.Duration(i)
		t.Calls = append(t.Calls, c)
	}
	return t
}

func TestATraceIsCompressedAndDealtToTenants(t *testing.T) {
	sc, err := fromTrace(hourOf(1001, trace.Call{Input: 800, Output: 50}))
	require.NoError(t, err)
	require.Len(t, sc.calls, 1001)
	assert.InDelta(t, arrivalTime, sc.calls[1000].at, 10)
	assert.InDelta(t, 1001*850/serviceTime.Seconds(), sc.tokensPerSecond, 1)
	assert.Equal(t, "chat", sc.calls[9].tenant)
	assert.Equal(t, scheduler.Interactive, sc.calls[9].priority)
	assert.Contains(t, sc.story, "made-up tenants")
}

func TestATraceKeepsItsTenantsAndPriorities(t *testing.T) {
	sc, err := fromTrace(hourOf(1, trace.Call{Tenant: "acme", Priority: trace.Interactive, Input: 900}))
	require.NoError(t, err)
	assert.Equal(t, []call{{tenant: "acme", input: 900}}, sc.calls)
	assert.GreaterOrEqual(t, sc.tokensPerSecond, int64(900))
}

func TestATraceTooLargeToSendIsThinnedOrRefused(t *testing.T) {
	sc, err := fromTrace(hourOf(3*maxCalls, trace.Call{Input: 10}))
	require.NoError(t, err)
	assert.Len(t, sc.calls, maxCalls)
	assert.Contains(t, sc.story, "one call in 3")

	_, err = fromTrace(hourOf(1, trace.Call{Input: 1e9}))
	assert.ErrorContains(t, err, "1,000,000,000 tokens")
}

func TestCompilesNoSDK(t *testing.T) {
	packages, err := exec.Command("go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	assert.Contains(t, string(packages), "llmsched/scheduler")
	assert.NotRegexp(t, `openai|anthropic|genai|aws`, string(packages))
}
