package sdktest

import (
	"fmt"
	"net/http"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	fake "github.com/llmsched/llmsched/internal/lab/fakeprovider"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/transport"
)

// fallsBack checks a move to another host, key and model after so many requests have failed.
func fallsBack(fault fake.Fault, failures int) func(*rig) {
	return func(r *rig) {
		r.dial(
			transport.Fallbacks(r.sdk.Model, scheduler.Target{Route: backupRoute}),
			transport.Route(backupRoute, transport.Endpoint{
				BaseURL: r.backup.server.URL,
				Model:   backupModel,
				Header:  http.Header{"Authorization": {"Bearer " + backupKey}},
			}),
		)
		r.primary.Fail(fault)
		r.succeed(r.ctx)

		r.requireOneRetryLayer(1, failures+1)
		require.Len(r, r.backup.Log(), 1)
		last, entry := r.requireBillsAgree()[failures], r.backup.Log()[0]
		assert.Equal(r, backupRoute, last.Route)
		assert.Equal(r, backupModel, entry.Model)
		assert.Positive(r, entry.Cost)
		assert.NotContains(r, fmt.Sprint(entry), primaryKey)
		assert.NotContains(r, fmt.Sprint(r.primary.Log()), backupKey)
	}
}
