package sdktest

import (
	"context"
	"net/http"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	fake "github.com/llmsched/llmsched/internal/lab/fakeprovider"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/transport"
)

func memberFails(fault fake.Fault) func(*rig) {
	return func(r *rig) {
		r.dial(transport.Route(backupRoute, transport.Endpoint{
			BaseURL: r.backup.server.URL, Header: http.Header{"Authorization": {"Bearer " + backupKey}},
		}))
		require.NoError(r, r.scheduler.SetRoute(r.sdk.Model, scheduler.Route{
			Members: []scheduler.Member{{Route: "primary"}, {Route: backupRoute, Model: backupModel, Rank: 1}},
		}))
		r.primary.Fail(fault)
		for range 5 {
			r.succeed(r.ctx)
		}

		r.requireBillsAgree()
		assert.LessOrEqual(r, len(r.primary.Log()), 3)
		assert.Equal(r, backupModel, r.backup.Log()[0].Model)
	}
}

// ownError gives a permit the SDK's error and nothing else, as a user with no transport does.
func ownError(fault fake.Fault, want scheduler.Class) func(*rig) {
	return func(r *rig) {
		var err error
		r.client, err = r.sdk.Dial(Endpoint{HTTP: &http.Client{Transport: roundTripper(r.sendOnce)}, URL: r.primary.server.URL, Key: primaryKey})
		require.NoError(r, err)
		r.primary.Fail(fault)
		err = r.scheduler.Do(r.ctx, scheduler.Call{Tenant: tenant, Model: r.sdk.Model, Input: 2000}, func(ctx context.Context, _ *scheduler.Permit) error {
			return scheduler.NoRetry(r.fail(ctx))
		})

		assert.Equal(r, want, scheduler.Classify(err), "%T: %[1]v", err)
		assert.Zero(r, r.spent())
	}
}

// sendOnce spares the test the SDK's own retries, where a header can.
func (r *rig) sendOnce(req *http.Request) (*http.Response, error) {
	resp, err := r.send(req)
	if err == nil {
		resp.Header.Set("X-Should-Retry", "false")
	}
	return resp, err
}
