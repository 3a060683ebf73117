package sdktest

import (
	"context"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	fake "github.com/llmsched/llmsched/internal/lab/fakeprovider"
	"github.com/llmsched/llmsched/spendcap"
)

var streamedCalls = []scenario{
	{"cancelled in mid-stream", func(r *rig) {
		ctx, cancel := context.WithCancel(r.ctx)
		defer cancel()
		r.interrupt(ctx, func() bool {
			cancel()
			return true
		})
	}},
	{"closed in mid-stream", func(r *rig) { r.interrupt(r.ctx, func() bool { return false }) }},
	{"an error inside the stream is a failure and is not retried", brokenStream(fake.StreamError)},
	{"a broken connection is a failure and is not retried", brokenStream(fake.Drop)},
}

// halfText is what a stream sends before a fault strikes.
var halfText = fake.Text((usage.Output - usage.Reasoning) / 2)

// interrupt calls stop when the provider has fallen silent. Getting that far
// shows that the transport passes a stream on as it comes.
func (r *rig) interrupt(ctx context.Context, stop func() bool) {
	r.primary.Script(fake.Hang)
	var text string
	// Whether an interrupted stream is an error is the SDK's affair.
	_ = r.client.Stream(ctx, fake.Prompt(usage), func(piece string) bool {
		text += piece
		return text != halfText || stop()
	})
	require.Equal(r, halfText, text)
	require.NoError(r, r.ctx.Err(), "the stream ended only at the test's deadline")
	require.Eventually(r, func() bool { return r.primary.InFlight() == 0 }, patience/3, time.Millisecond, "the provider was not hung up on")
	r.requireHalfCharged(spendcap.Cancelled)
}

func brokenStream(fault fake.Fault) func(*rig) {
	return func(r *rig) {
		r.primary.Script(fault)
		// Some SDKs take a broken stream for a finished one; the record must not.
		text, _ := r.call(r.ctx, fake.Prompt(usage))
		require.Equal(r, halfText, text)
		r.requireHalfCharged(spendcap.Failed)
	}
}

// requireHalfCharged checks that the input and the output seen are charged as an estimate, and that the slot is free.
func (r *rig) requireHalfCharged(outcome spendcap.Outcome) {
	r.Helper()
	r.requireOneRetryLayer(1, 1)
	record, used := r.settled(1)[0], r.primary.Log()[0].Usage
	assert.Equal(r, outcome, record.Outcome)
	assert.True(r, record.Estimated)
	assert.InEpsilon(r, used.Input+used.CacheRead+used.CacheWrite, prompt(record.Usage), 0.15, "the best estimate, not the high one")
	assert.GreaterOrEqual(r, record.Usage.Output, used.Output-used.Reasoning)
	assert.Less(r, record.Usage.Output, int64(500), "the output reserved was charged, not the output seen")
	r.succeed(r.ctx)
}
