package storetest

import (
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/admission"
)

// Run runs every case as a subtest. For each, open returns an empty store that
// takes its time from c, which stands still unless the case moves it. A nil
// store stands for the Limiter's own memory.
func Run(t *testing.T, open func(t *testing.T, c clock.Clock) admission.Store) {
	t.Helper()
	cases := append(ceilingCases(), testCase{"agrees with a model", agreesWithModel}, testCase{"previews without charging", previews})
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) { c.run(newFixture(t, open)) })
	}
	if newFixture(t, open).store == nil {
		return
	}
	for _, c := range sharingCases() {
		t.Run(c.name, func(t *testing.T) { c.run(newFixture(t, open)) })
	}
}

func previews(f *fixture) {
	f.call.Limits.RequestsPerMinute = 1
	for range 2 {
		verdict, err := f.limiter.Preview(f.Context(), f.call)
		require.NoError(f, err)
		require.Zero(f, verdict)
	}
	_, err := f.limiter.Admit(f.Context(), f.call)
	require.NoError(f, err)
	if _, shared := f.store.(admission.Previewer); shared {
		f.limiter = f.newLimiter()
	}
	f.clock.now = f.clock.now.Add(20 * time.Second)
	verdict, err := f.limiter.Preview(f.Context(), f.call)
	require.NoError(f, err)
	require.Equal(f, admission.Verdict{Ceiling: admission.Requests, RetryAfter: 40 * time.Second}, verdict)
}

type testCase struct {
	name string
	run  func(*fixture)
}

// stoppedClock is moved by the case alone, between calls.
type stoppedClock struct {
	clock.Clock
	now time.Time
}

func (c *stoppedClock) Now() time.Time { return c.now }

// fixture is a Limiter, and the tenant and limits of the next call.
type fixture struct {
	*testing.T
	clock   *stoppedClock
	store   admission.Store
	limiter *admission.Limiter
	call    admission.Call
}

func newFixture(t *testing.T, open func(*testing.T, clock.Clock) admission.Store) *fixture {
	t.Helper()
	f := &fixture{T: t, call: admission.Call{Tenant: "acme", Lease: time.Hour}}
	f.clock = &stoppedClock{Clock: clock.NewMock(), now: time.Date(2030, time.March, 4, 12, 0, 0, 0, time.UTC)}
	f.store = open(t, f.clock)
	f.limiter = f.newLimiter()
	return f
}

func (f *fixture) newLimiter() *admission.Limiter {
	l, err := admission.New(admission.Config{Clock: f.clock, Store: f.store, StoreTimeout: time.Minute})
	require.NoError(f, err)
	return l
}

func (f *fixture) advance(d time.Duration) { f.clock.now = f.clock.now.Add(d) }

func (f *fixture) try(tokens int64) (admission.Hold, error) {
	call := f.call
	call.Tokens = tokens
	return f.limiter.Admit(f.Context(), call)
}

func (f *fixture) admit(tokens int64) *admission.Hold {
	f.Helper()
	hold, err := f.try(tokens)
	require.NoError(f, err)
	return &hold
}

func (f *fixture) settle(hold *admission.Hold, tokens int64) {
	f.Helper()
	require.NoError(f, hold.Settle(f.Context(), tokens))
}

// complete runs n calls that use no tokens.
func (f *fixture) complete(n int) {
	f.Helper()
	for range n {
		f.settle(f.admit(0), 0)
	}
}

// refused returns the retry time of a call that must be refused.
func (f *fixture) refused(tokens int64, sentinel error) time.Duration {
	f.Helper()
	_, err := f.try(tokens)
	require.ErrorIs(f, err, sentinel)
	var refusal *admission.Refusal
	require.ErrorAs(f, err, &refusal)
	require.Equal(f, f.call.Tenant, refusal.Tenant)
	return refusal.RetryAfter
}

// tokensLeft checks the tokens that remain, and leaves them.
func (f *fixture) tokensLeft(want int64) {
	f.Helper()
	_, err := f.try(want + 1)
	require.Error(f, err, "more than %d tokens remain", want)
	require.NoError(f, f.admit(want).Cancel(f.Context()))
}
