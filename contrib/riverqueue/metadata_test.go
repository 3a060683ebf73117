package riverqueue

import (
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

func TestEveryFieldOfACallIsKeptWithItsJob(t *testing.T) {
	calls := []scheduler.Call{
		{
			Tenant: "acme", User: "ann", Model: "m", Priority: scheduler.Batch, Input: 1, MaxOutput: 2, Observed: true,
			MaxWait: time.Minute, OwnKey: true, Route: "r", Affinity: "chat", Stateful: true, Tags: map[string]string{"k": "v"},
			Budgets:   []spendcap.Budget{{Cap: spendcap.Cent, Period: spendcap.Lifetime, Shared: "run"}},
			Fallbacks: []scheduler.Target{{Model: "n", Route: "s", OwnKey: true}},
			Origin:    scheduler.Origin{Trace: "trace", Time: time.UnixMilli(1)},
		},
		{Tenant: "acme", Priority: scheduler.Batch, MaxWait: time.Minute, NoOutput: true, Bill: spendcap.FixedCost(spendcap.Cent)},
	}
	set := map[string]bool{"Call.WaitForLimit": true} // a batch call always waits
	for _, call := range calls {
		metadata, err := new(Queue).newClaim(&call, &scheduler.Plan{}, time.Now()).addTo(nil)
		require.NoError(t, err)
		stored, err := readClaim(metadata)
		require.NoError(t, err)
		assert.Equal(t, call, stored.call(time.Duration(stored.MaxWaitMS)*time.Millisecond))
	}
	values := []any{calls[0], calls[1], calls[0].Fallbacks[0], calls[0].Origin}
	for _, v := range values {
		for field, value := range reflect.ValueOf(v).Fields() {
			name := reflect.TypeOf(v).Name() + "." + field.Name
			set[name] = set[name] || !value.IsZero()
		}
	}
	for name, isSet := range set {
		assert.True(t, isSet, "store %s in claim, and set it above", name)
	}
}
