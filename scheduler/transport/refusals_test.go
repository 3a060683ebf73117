package transport_test

import (
	"context"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/transport"
	"github.com/llmsched/llmsched/spendcap"
)

func TestOwnRefusalsAreReportedAndCounted(t *testing.T) {
	for shadow, counted := range map[bool]int64{false: 2, true: 0} {
		var reasons []scheduler.Reason
		cfg := planned(scheduler.Plan{Budgets: []spendcap.Budget{{Cap: 1000 * spendcap.Dollar}}})
		cfg.Shadow = shadow
		cfg.OnEvent = func(_ context.Context, e scheduler.Event) {
			if e.Kind == scheduler.EventRefused && e.Shadow == shadow {
				reasons = append(reasons, e.Reason)
			}
		}
		s, err := scheduler.New(cfg)
		require.NoError(t, err)
		client := transport.New(s, answer(http.StatusOK, usageReply), transport.MaxBodyBytes(1000)).Client()
		post := func(tenant, url, body string) {
			req, err := http.NewRequestWithContext(transport.WithTenant(t.Context(), tenant), http.MethodPost, url, strings.NewReader(body))
			require.NoError(t, err)
			resp, err := client.Do(req)
			require.Equal(t, shadow, err == nil)
			if err == nil {
				require.NoError(t, resp.Body.Close())
			}
		}

		post("", chatURL, chatBody)
		post("a", batchesURL, chatBody)
		post("a", chatURL, strings.Repeat("x", 2000))
		require.GreaterOrEqual(t, len(reasons), 3)
		assert.Equal(t, []scheduler.Reason{scheduler.ReasonNoTenant, scheduler.ReasonUnpriced, scheduler.ReasonTooLarge}, reasons[:3])
		totals, err := s.Totals(t.Context(), spendcap.Query{Tenant: "a"})
		require.NoError(t, err)
		require.Len(t, totals, 1)
		assert.Equal(t, counted, totals[0].Refused)
		require.NoError(t, s.Close(t.Context()))
	}
}
