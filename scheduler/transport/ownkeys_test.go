package transport_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/transport"
)

func TestOwnKeyFailsAloneAndIsNeverShown(t *testing.T) {
	const dry, well = "Bearer sk-dry-secret", "Bearer sk-well-secret"
	provider := func(req *http.Request) (*http.Response, error) {
		if req.Header.Get("Authorization") == dry {
			return answer(402, "{}")(req)
		}
		return answer(200, usageReply)(req)
	}
	r := newPool(t, 0, provider, provider, transport.OwnKeys(), transport.Fallbacks("m", scheduler.Target{Route: "b"}, scheduler.Target{Model: "small"}))
	for _, tenant := range []string{"x", "y"} {
		assert.Equal(t, 402, r.chat(transport.WithRoute(transport.WithTenant(r.ctx, tenant), "a"), "Authorization", dry).status)
	}
	require.ErrorIs(t, r.chat(r.ctx, "Authorization", dry).err, scheduler.ErrOutOfCredit)
	assert.Equal(t, []string{"provider.test", "provider.test", "provider.test", "provider.test"}, r.hosts())
	assert.Contains(t, r.sent()[1].body, `"small"`)

	assert.Equal(t, 200, r.chat(r.ctx, "Authorization", well).status)
	assert.Equal(t, 200, r.chat(r.ctx).status)
	assert.Equal(t, "a", r.hosts()[5], "a request with no key is ours")
	assert.NotContains(t, fmt.Sprint(r.scheduler.Snapshot(), r.records()), "secret")
}

func TestOwnKeyUnderAHeldPermitTouchesNobody(t *testing.T) {
	r := newRig(t, scheduler.Config{}, answer(402, "{}"), transport.OwnKeys())
	for _, tenant := range []string{"x", "y"} {
		_ = r.scheduler.Do(r.ctx, scheduler.Call{Tenant: tenant, Model: "m"}, func(ctx context.Context, _ *scheduler.Permit) error {
			return fmt.Errorf("the SDK got %d", r.chat(ctx, "Authorization", "Bearer own-"+tenant).status)
		})
	}
	assert.NoError(t, r.chat(r.ctx).err, "our key has not been tried")
}
