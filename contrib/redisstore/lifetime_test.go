package redisstore_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/contrib/redisstore"
	"github.com/llmsched/llmsched/internal/lab/testserver"
	"github.com/llmsched/llmsched/spendcap"
)

var credit = spendcap.Budget{Cap: 30 * spendcap.Dollar, Period: spendcap.Lifetime, Shared: "credit"}

func TestCreditsKeyNeverExpiresAndARunsDoes(t *testing.T) {
	client := connect(t, testserver.NewRedis(t).Addr())
	ledger := newLedger(t, open(t, redisstore.Config{Client: client, Table: spendcap.NewMemoryStore(nil)}))
	c := callCosting(1)
	c.Lease, c.Budgets = time.Minute, []spendcap.Budget{credit, {Cap: spendcap.Dollar, Period: spendcap.Lifetime, Shared: "run", ForgetAfter: time.Hour}}
	h, err := ledger.Admit(t.Context(), c)
	require.NoError(t, err)
	settleAtEstimate(t, h)
	keys := client.Keys(t.Context(), "*:lifetime:*").Val()
	require.GreaterOrEqual(t, len(keys), 2)
	for _, key := range keys {
		if left := client.PTTL(t.Context(), key).Val(); strings.HasSuffix(key, "run") {
			require.InDelta(t, 61*time.Minute, left, float64(patience), key)
		} else {
			require.EqualValues(t, -1, left, key)
		}
	}
}

func TestCreditAndPaymentIDsOutliveALossOfRedis(t *testing.T) {
	client := connect(t, testserver.NewRedis(t).Addr())
	ledger := newLedger(t, open(t, redisstore.Config{Client: client, Table: spendcap.NewMemoryStore(nil)}))
	for range 2 {
		require.NoError(t, ledger.Adjust(t.Context(), spendcap.Adjustment{Tenant: "acme", Amount: 7, ID: "once", Budgets: []spendcap.Budget{credit}}))
		balances, err := ledger.Balances(t.Context(), "acme", []spendcap.Budget{credit})
		require.NoError(t, err)
		require.EqualValues(t, 7, balances[0].Spent)
		require.NoError(t, client.FlushAll(t.Context()).Err())
	}
}

func TestCallThatOutlivesItsRunLeavesNothingNegative(t *testing.T) {
	run := []spendcap.Budget{{Cap: 30 * spendcap.Dollar, Period: spendcap.Lifetime, Shared: "run", ForgetAfter: time.Hour}}
	for name, noticed := range map[string]bool{"its lease ends unnoticed": false, "it is charged provisionally first": true} {
		t.Run(name, func(t *testing.T) {
			client, now := connect(t, testserver.NewRedis(t).Addr()), new(skippingClock)
			store := open(t, redisstore.Config{Client: client})
			store.SetClock(now)
			ledger := newLedger(t, store)
			standing := func() [2]spendcap.Money {
				balances, err := ledger.Balances(t.Context(), "acme", run)
				require.NoError(t, err)
				return [2]spendcap.Money{balances[0].Spent, balances[0].Held}
			}
			c := callCosting(4)
			c.Lease, c.Budgets = time.Minute, run
			h, err := ledger.Admit(t.Context(), c)
			require.NoError(t, err)
			if now.skip(2 * time.Hour); noticed {
				require.Equal(t, [2]spendcap.Money{4 * spendcap.Dollar, 0}, standing())
			}
			keys := client.Keys(t.Context(), "*:lifetime:run").Val()
			require.Len(t, keys, 1)
			require.True(t, client.PExpire(t.Context(), keys[0], 0).Val())

			assert.Zero(t, standing(), "a forgotten run starts again at 0")
			_, err = h.Settle(t.Context(), spendcap.Result{Usage: callCosting(1).Estimate})
			require.NoError(t, err)
			assert.Equal(t, [2]spendcap.Money{spendcap.Dollar, 0}, standing())
		})
	}
}
