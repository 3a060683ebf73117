package spendcap_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/spendcap"
)

// tokenPrices leaves the standard token prices alone.
func tokenPrices(prices spendcap.Prices) spendcap.Prices {
	for name, p := range prices {
		p.Extra, p.Source = "", ""
		prices[name] = p
	}
	return prices
}

// The sample has the shapes of LiteLLM's file, under invented names.
func TestLoadLiteLLM(t *testing.T) {
	want := spendcap.Prices{
		"long": {Input: 3 * dollar, CacheRead: 30 * cent, CacheWrite: 375 * cent, Output: 15 * dollar, Tiers: spendcap.Tiers{
			{Above: 200_000, Input: 6 * dollar, CacheRead: 60 * cent, CacheWrite: 750 * cent, Output: 2250 * cent},
		}},
		"vendor/ranged": {Input: dollar, CacheRead: 10 * cent, Output: 5 * dollar, Tiers: spendcap.Tiers{
			{Above: 32_000, Input: 180 * cent, Output: 9 * dollar}, {Above: 128_000, Input: 3 * dollar, Output: 15 * dollar},
		}},
		"noisy":       {Input: 150_010_000, Output: 60 * cent},
		"embedding":   {Input: 130_000},
		"free-writes": {Input: 27 * cent, CacheRead: 7 * cent, FreeCacheWrite: true, Output: 110 * cent},
		"local":       {},
		"by-image":    {},
		"by-query":    {},
		"free-reads":  {Input: 15 * cent, FreeCacheRead: true, Output: 60 * cent},
		"vendor/thinking": {Input: 40 * cent, Output: 120 * cent, Tiers: spendcap.Tiers{
			{Above: 256_000, Input: 120 * cent, Output: 360 * cent},
		}},
	}
	sample := fixture(t, "litellm.json")
	files := [][]byte{sample, append([]byte("\ufeff"), sample...)}
	for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		wide, err := binary.Append(nil, order, utf16.Encode([]rune("\ufeff"+string(sample))))
		require.NoError(t, err)
		files = append(files, wide)
	}
	for _, file := range files {
		got, err := spendcap.LoadLiteLLM(bytes.NewReader(file), nil)
		require.NoError(t, err)
		require.Equal(t, want, tokenPrices(got))
	}
}

func TestOverridesReplaceAndAdd(t *testing.T) {
	overrides := spendcap.Prices{"broken": {Input: dollar}, "own": {Input: 2 * dollar}}
	got, err := spendcap.LoadLiteLLM(strings.NewReader(`{"broken": {"input_cost_per_token": -1}}`), overrides)
	require.NoError(t, err)
	require.Equal(t, overrides, got)
}

func TestBadPriceFileNamesTheCause(t *testing.T) {
	for file, want := range map[string]string{
		``:                                       "line 1",
		"{\n\"m\": {},\n}":                       "line 3",
		`[]`:                                     "keyed by model",
		`{"message": "Not Found"}`:               "no entry has an input_cost_per_token",
		`{"m": {"input_cost_per_token": -1}}`:    `model "m": input_cost_per_token is -1`,
		`{"m": {"input_cost_per_token": "1,5"}}`: `model "m": input_cost_per_token is "1,5"`,
		`{"m": {"input_cost_per_token": 1e9}}`:   "too large",
		`{"m": {"tiered_pricing": 1}}`:           "tiered_pricing is not a list",
		`{"m": {"tiered_pricing": [{"input_cost_per_token": 1}]}}`: "tiered_pricing[0].range",
	} {
		got, err := spendcap.LoadLiteLLM(strings.NewReader(file), spendcap.Prices{"own": {}})
		require.ErrorContains(t, err, want, file)
		require.NotErrorIs(t, err, spendcap.ErrBadEntries, "nothing in the file is of use")
		assert.Nil(t, got)
	}
}

func TestBadEntriesAreNamedAndTheRestLoad(t *testing.T) {
	var file strings.Builder
	for i := range 12 {
		fmt.Fprintf(&file, `"bad-%02d": {"input_cost_per_token": 1e-6, "output_cost_per_token": "n/a"},`, i)
	}
	got, err := spendcap.LoadLiteLLM(strings.NewReader(`{`+file.String()+`"good": {"input_cost_per_token": 1e-6}}`), spendcap.Prices{"own": {}})
	require.ErrorIs(t, err, spendcap.ErrBadEntries)
	require.ErrorContains(t, err, `model "bad-09": output_cost_per_token is "n/a"`)
	require.ErrorContains(t, err, "and 2 more")
	require.Equal(t, spendcap.Prices{"good": {Input: dollar}, "own": {}}, tokenPrices(got))
}

func TestBadOverrideLoadsNothing(t *testing.T) {
	got, err := spendcap.LoadLiteLLM(bytes.NewReader(fixture(t, "litellm.json")), spendcap.Prices{"own": {Output: -1}})
	require.ErrorContains(t, err, `Prices["own"].Output is negative`)
	require.Nil(t, got)
}

func FuzzLoadLiteLLM(f *testing.F) {
	f.Add(fixture(f, "litellm.json"))
	f.Add([]byte("\xff\xfe{"))
	f.Fuzz(func(t *testing.T, file []byte) {
		loaded, err := spendcap.LoadLiteLLM(bytes.NewReader(file), nil)
		require.Equal(t, err == nil || errors.Is(err, spendcap.ErrBadEntries), len(loaded) > 0)
		_, err = spendcap.New(spendcap.Config{Prices: loaded})
		require.NoError(t, err)
	})
}
