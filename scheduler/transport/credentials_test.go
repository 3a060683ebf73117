package transport_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/transport"
)

func TestCredentialsThatExpireInTheQueueHarmNobody(t *testing.T) {
	for authorization, sent := range map[string]int{"AWS4-HMAC-SHA256 Credential=ID/x": 0, "Bearer ya29.token": 4} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, scheduler.Config{}, answer(401, "{}"))
			results := make(chan result)
			for i := range 4 {
				tenant := fmt.Sprint(i)
				require.NoError(t, r.scheduler.PauseTenant(tenant))
				time.AfterFunc(10*time.Minute, func() { r.scheduler.ResumeTenant(tenant) })
				go func() {
					results <- r.chat(transport.WithPriority(transport.WithTenant(r.ctx, tenant), scheduler.Batch), "Authorization", authorization)
				}()
			}
			for range 4 {
				assert.ErrorIs(t, (<-results).err, transport.ErrCredentialsExpired)
			}
			assert.Len(t, r.sent(), sent)
			assert.Equal(t, 401, r.chat(r.ctx).status, "the route is open")
		})
	}
}

func TestExpiredStaticKeyIsNotStale(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newPool(t, 0, answer(401, `{"error":{"message":"This API key has expired."}}`), answer(200, usageReply))
		require.NoError(t, r.scheduler.PauseTenant("acme"))
		time.AfterFunc(11*time.Second, func() { r.scheduler.ResumeTenant("acme") })
		got := r.chat(transport.WithPriority(r.ctx, scheduler.Batch), "Authorization", "ours") // the first member's key
		assert.NoError(t, got.err)
	})
}
