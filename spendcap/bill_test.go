package spendcap_test

import (
	"context"
	"encoding/json"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/spendcap"
)

const billFile = `{
	"m": {"litellm_provider": "openai", "input_cost_per_token": 1e-6, "output_cost_per_token": 2e-6,
		"input_cost_per_token_above_200k_tokens": 2e-6, "input_cost_per_token_batches": 5e-7, "output_cost_per_token_batches": 1e-6,
		"input_cost_per_token_priority": 3e-6, "output_cost_per_reasoning_token": 2e-6, "output_cost_per_token_priority": 6e-6,
		"input_cost_per_request": 0.01, "input_dbu_cost_per_token": 7e-6, "input_cost_per_audio_token": "soon"},
	"azure/m": {"litellm_provider": "azure", "input_cost_per_token": 4e-6},
	"bedrock/eu-west-2/v.m": {"litellm_provider": "bedrock", "input_cost_per_token": 6e-6},
	"v.m": {"litellm_provider": "bedrock_converse", "input_cost_per_token": 5e-6},
	"ear": {"mode": "audio_transcription", "input_cost_per_second": 1e-4, "output_cost_per_second": 1e-4},
	"nothing": {"mode": "chat"}
}`

func filePrices(t *testing.T) spendcap.Prices {
	t.Helper()
	prices, err := spendcap.LoadLiteLLM(strings.NewReader(billFile), nil)
	require.NoError(t, err)
	return prices
}

// recordOf settles a call of model m with these parts.
func recordOf(t *testing.T, prices spendcap.Prices, parts ...spendcap.Part) (record spendcap.Record, err error) {
	t.Helper()
	ledger, err := spendcap.New(spendcap.Config{Prices: prices, OnRecord: func(_ context.Context, r spendcap.Record) { record = r }})
	require.NoError(t, err)
	hold, err := ledger.Admit(t.Context(), spendcap.Call{Tenant: "a", Model: "m", Bill: spendcap.FixedCost(7 * dollar)})
	require.NoError(t, err)
	_, err = hold.Settle(t.Context(), spendcap.Result{Bill: &spendcap.Bill{Parts: parts}})
	return record, err
}

func TestPartPaysItsRates(t *testing.T) {
	tokens, long := spendcap.Usage{Input: 100_000, Output: 10_000}, spendcap.Usage{Input: 1e6}
	count := func(unit spendcap.Unit, n int64) []spendcap.Count { return []spendcap.Count{{Unit: unit, N: n}} }
	for name, c := range map[string]struct {
		part      spendcap.Part
		cents     spendcap.Money
		estimated bool
	}{
		"a fee for the request":         {spendcap.Part{Usage: tokens}, 13, false},
		"the batch tier":                {spendcap.Part{Usage: tokens, ServiceTier: spendcap.ServiceTierBatch}, 7, false},
		"reasoning follows the output":  {spendcap.Part{Usage: tokens, ServiceTier: spendcap.ServiceTierPriority, Counts: count(spendcap.ReasoningTokens, 5000)}, 37, false},
		"a tier rises with the prompt":  {spendcap.Part{Usage: long, ServiceTier: spendcap.ServiceTierPriority}, 601, true},
		"sound with no rate of its own": {spendcap.Part{Usage: tokens, Counts: count(spendcap.AudioInputTokens, 10)}, 13, true},
		"one of two keys for a second":  {spendcap.Part{Model: "ear", Counts: count(spendcap.Milliseconds, 100_000)}, 1, false},
		"a region's own entry":          {spendcap.Part{Provider: "bedrock/eu-west-2", Model: "v.m", Usage: long}, 600, false},
		"any other region's":            {spendcap.Part{Provider: "bedrock/us-east-1", Model: "us.v.m", Usage: long}, 500, false},
		"a cost in money":               {spendcap.Part{Cost: new(3 * cent)}, 3, false},
		"no price leaves what was held": {spendcap.Part{Provider: "groq", Usage: tokens}, 700, true},
	} {
		record, err := recordOf(t, filePrices(t), c.part)
		require.NoError(t, err, name)
		assert.Equal(t, c.cents*cent, record.Cost, name)
		assert.Equal(t, c.estimated, record.Estimated, name)
	}
}

func TestFourCountsCostTheSameInAnyFormOfBill(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	rate := func() spendcap.Money { return spendcap.Money(random.Int64N(3) * random.Int64N(1e10)) }
	for range 300 {
		price := spendcap.Price{
			Input: rate(), CacheRead: rate(), CacheWrite: rate(), Output: rate(), FreeCacheRead: random.IntN(2) == 0,
			Tiers: spendcap.Tiers{{Above: 1500, Input: rate(), CacheRead: rate(), Output: rate()}},
		}
		used := spendcap.Usage{Input: random.Int64N(1000), CacheRead: random.Int64N(1000), CacheWrite: random.Int64N(1000), Output: random.Int64N(1000)}
		want, err := price.Cost(used)
		require.NoError(t, err)
		for _, counts := range [][]spendcap.Count{nil, {{Unit: spendcap.ReasoningTokens, N: 1}}} {
			record, err := recordOf(t, spendcap.Prices{"m": price}, spendcap.Part{Usage: used, Counts: counts})
			require.NoError(t, err)
			require.Equal(t, want, record.Cost, "%+v %+v", price, used)
			require.Nil(t, record.Items)
		}
	}
}

func TestOwnPriceIsKnownAfterATripThroughJSON(t *testing.T) {
	edited, renamed, written := filePrices(t), filePrices(t), filePrices(t)
	price := edited["azure/m"]
	price.Input = 9 * dollar
	edited["azure/m"], renamed["azure/m"], written["m"] = price, renamed["v.m"], spendcap.Price{Input: 8 * dollar}
	for want, prices := range map[spendcap.Money]spendcap.Prices{cent: filePrices(t), 9 * dollar: edited, 5 * dollar: renamed, 8 * dollar: written} {
		text, err := json.Marshal(prices)
		require.NoError(t, err)
		var read spendcap.Prices
		require.NoError(t, json.Unmarshal(text, &read))
		require.Equal(t, prices, read)

		record, err := recordOf(t, read, spendcap.Part{Provider: "azure", Usage: spendcap.Usage{Input: 1e6}, ReportedCost: new(cent)})
		require.NoError(t, err)
		assert.Equal(t, want, record.Cost)
	}
}

func TestLoaderSaysWhatItLeftOut(t *testing.T) {
	omitted, err := spendcap.CheckLiteLLM(strings.NewReader(billFile))
	require.NoError(t, err)
	var names []string
	for _, o := range omitted {
		assert.NotEmpty(t, o.Reason)
		names = append(names, o.Model+" "+o.Key)
	}
	assert.Equal(t, []string{"ear output_cost_per_second", "m input_cost_per_audio_token", "m input_dbu_cost_per_token", "nothing "}, names)
}

func TestBadBillIsNamedAndChargedTheReservation(t *testing.T) {
	for want, part := range map[string]spendcap.Part{
		"Parts[0].Cost is negative":        {Cost: new(-cent)},
		"Parts[0].Counts[0].N is negative": {Counts: []spendcap.Count{{Unit: spendcap.Images, N: -1}}},
		"belongs in Usage":                 {Counts: []spendcap.Count{{Unit: spendcap.InputTokens}}},
		`Counts[0].Unit is "A,b"`:          {Counts: []spendcap.Count{{Unit: "A,b"}}},
		"too large":                        {Model: "ear", Counts: []spendcap.Count{{Unit: spendcap.Milliseconds, N: math.MaxInt64}}},
	} {
		record, err := recordOf(t, filePrices(t), part)
		assert.ErrorContains(t, err, want)
		assert.Equal(t, 7*dollar, record.Cost)
		assert.True(t, record.Estimated)
	}
}

func FuzzExtraRates(f *testing.F) {
	f.Add(`[{"unit":"images","price":"0.04"},{"unit":"input_tokens","price":2,"service_tier":"flex","region":"eu","above":9}]`)
	f.Add(`[{"unit":"a,b;c","price":-1}]`)
	f.Fuzz(func(t *testing.T, text string) {
		var read, again spendcap.ExtraRates
		if json.Unmarshal([]byte(text), &read) != nil {
			return
		}
		written, err := json.Marshal(read)
		_, refused := spendcap.New(spendcap.Config{Prices: spendcap.Prices{"m": {Extra: read}}})
		require.Equal(t, err == nil, refused == nil)
		if err == nil {
			require.NoError(t, json.Unmarshal(written, &again))
			require.Equal(t, read, again)
		}
	})
}
