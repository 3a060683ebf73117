package transport_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/transport"
	"github.com/llmsched/llmsched/spendcap"
)

func TestUnmeteredEndpointsFailOneByOne(t *testing.T) {
	r := newRig(t, scheduler.Config{}, answer(500, "{}"))
	post := func(url string) result { return r.do(r.request(r.ctx, url, "{}")) }
	for i := range 3 {
		post(fmt.Sprintf("https://provider.test/v1/widgets/w_%d/spin", i))
	}
	require.ErrorIs(t, post("https://provider.test/v1/widgets/w_9/spin").err, scheduler.ErrProviderBreaker)
	assert.NoError(t, post("https://provider.test/v1/gadgets").err)
	assert.NoError(t, post("https://other.test/v1/widgets/w_9/spin").err)
}

func TestUnmeteredCallsAreNeverSilentlyFree(t *testing.T) {
	for url, body := range map[string]string{batchesURL: `{"model":"m"}`, chatURL: `model=m`} {
		r := newRig(t, capped(spendcap.Dollar), answer(200, "{}"))
		err := r.do(r.request(r.ctx, url, body)).err
		assert.ErrorIs(t, err, transport.ErrUnmetered)
		assert.ErrorIs(t, err, scheduler.ErrUnpriced)
		assert.Empty(t, r.sent())

		r = newRig(t, scheduler.Config{}, answer(200, "{}"))
		require.NoError(t, r.do(r.request(r.ctx, url, body)).err)
		assert.Equal(t, body, r.sent()[0].body)
		assert.Equal(t, "unmetered", r.onlyRecord().Model)
	}
}
