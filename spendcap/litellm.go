package spendcap

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxPriceFile = 64 << 20

// maxNamedEntries bounds the bad entries that one error describes.
const maxNamedEntries = 10

// ErrBadEntries matches the error of a [LoadLiteLLM] that left out entries it
// could not read, and returned the rest.
var ErrBadEntries = errors.New("bad entries were left out")

// LoadLiteLLM reads LiteLLM's model_prices_and_context_window.json. Each of
// overrides replaces the entry of that name whole, or adds one.
//
// An entry that is not billed by the token is left out, so that its model is not
// taken for free. So is one with a token price that is negative or no number: the
// error then names it and matches [ErrBadEntries], and the other prices are
// returned with it, ready for use. After any other error there are none.
func LoadLiteLLM(r io.Reader, overrides Prices) (Prices, error) {
	if err := overrides.validate(); err != nil {
		return nil, err
	}
	entries, err := readEntries(r)
	if err != nil {
		return nil, fmt.Errorf("spendcap: LiteLLM prices: %w", err)
	}
	prices, bad := priceEntries(entries, overrides)
	if len(prices) == 0 && !overridesAny(overrides, entries) {
		return nil, fmt.Errorf("spendcap: LiteLLM prices: %w", cmp.Or(bad, errors.New("no entry has an input_cost_per_token")))
	}
	maps.Copy(prices, overrides)
	if bad != nil {
		return prices, fmt.Errorf("spendcap: LiteLLM prices: %w: %w", ErrBadEntries, bad)
	}
	return prices, nil
}

// priceEntries returns the prices that it can read, and what is wrong with the others.
func priceEntries(entries map[string]json.RawMessage, overrides Prices) (Prices, error) {
	prices := make(Prices, len(entries))
	var bad []error
	for _, model := range slices.Sorted(maps.Keys(entries)) {
		var entry liteEntry
		if _, replaced := overrides[model]; replaced || model == "sample_spec" || json.Unmarshal(entries[model], &entry) != nil {
			continue
		}
		if price, ok, err := entry.price(); err != nil {
			bad = append(bad, fmt.Errorf("model %q: %w", model, err))
		} else if ok {
			prices[model] = price
		}
	}
	if more := len(bad) - maxNamedEntries; more > 0 {
		bad = append(bad[:maxNamedEntries], fmt.Errorf("and %d more", more))
	}
	return prices, errors.Join(bad...)
}

func overridesAny(overrides Prices, entries map[string]json.RawMessage) bool {
	for model := range overrides {
		if entries[model] != nil {
			return true
		}
	}
	return false
}

func readEntries(r io.Reader) (map[string]json.RawMessage, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxPriceFile+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxPriceFile {
		return nil, fmt.Errorf("the file is larger than %d MiB", maxPriceFile>>20)
	}
	// Windows editors and shells add a byte-order mark, or save as UTF-16.
	if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err != nil {
		return nil, err
	}
	var entries map[string]json.RawMessage
	err = json.Unmarshal(data, &entries)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, fmt.Errorf("line %d: %w", 1+bytes.Count(data[:syntax.Offset], []byte("\n")), err)
	}
	if err != nil {
		return nil, errors.New("want one JSON object keyed by model")
	}
	return entries, nil
}
