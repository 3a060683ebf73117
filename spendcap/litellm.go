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

// LoadLiteLLM reads LiteLLM's model_prices_and_context_window.json. Each entry of
// overrides replaces the file's entry of that name, or adds one.
//
// An entry with no usable price is left out, so that its model is not taken to be free.
// [CheckLiteLLM] lists what is left out.
//
// An entry with a token price that is negative or not a number is left out too. The
// error then names it and matches [ErrBadEntries], and the other prices are returned,
// ready for use. After any other error, no prices are returned.
func LoadLiteLLM(r io.Reader, overrides Prices) (Prices, error) {
	if err := overrides.validate(); err != nil {
		return nil, err
	}
	entries, err := readEntries(r)
	if err != nil {
		return nil, fmt.Errorf("spendcap: LiteLLM prices: %w", err)
	}
	prices, _, bad := priceEntries(entries, overrides)
	if len(prices) == 0 && !overridesAny(overrides, entries) {
		bad = cmp.Or(bad, errors.New("no entry has an input_cost_per_token or another price"))
		return nil, fmt.Errorf("spendcap: LiteLLM prices: %w", bad)
	}
	for model, price := range overrides {
		price.Source = "" // it is the operator's, even if it was once read from a file
		prices[model] = price
	}
	if bad != nil {
		return prices, fmt.Errorf("spendcap: LiteLLM prices: %w: %w", ErrBadEntries, bad)
	}
	return prices, nil
}

// Omission is an entry of LiteLLM's file, or one price in an entry, that
// [LoadLiteLLM] leaves out.
type Omission struct {
	Model string
	// Key is the price's key in the file. It is empty if the whole entry is left out.
	Key    string
	Reason string
}

// CheckLiteLLM lists what [LoadLiteLLM] leaves out of a price file, sorted by model.
// It returns an error only if the file as a whole cannot be read.
func CheckLiteLLM(r io.Reader) ([]Omission, error) {
	entries, err := readEntries(r)
	if err != nil {
		return nil, fmt.Errorf("spendcap: LiteLLM prices: %w", err)
	}
	_, omitted, _ := priceEntries(entries, nil) // bad entries are among the omissions
	return omitted, nil
}

// priceEntries returns the prices that it can read, and what is wrong with the others.
func priceEntries(entries map[string]json.RawMessage, overrides Prices) (Prices, []Omission, error) {
	prices := make(Prices, len(entries))
	var omitted []Omission
	var bad []error
	for _, model := range slices.Sorted(maps.Keys(entries)) {
		if _, replaced := overrides[model]; replaced {
			continue
		}
		var fields liteFields
		if model == "sample_spec" || json.Unmarshal(entries[model], &fields) != nil {
			omitted = append(omitted, Omission{Model: model, Reason: "it is not a model"})
			continue
		}
		price, keys, err := readEntry(model, fields)
		if err != nil {
			omitted = append(omitted, Omission{Model: model, Reason: err.Error()})
			if !errors.Is(err, errNoPrice) {
				bad = append(bad, fmt.Errorf("model %q: %w", model, err))
			}
			continue
		}
		prices[model] = price
		for _, key := range keys {
			key.Model = model
			omitted = append(omitted, key)
		}
	}
	if more := len(bad) - maxNamedEntries; more > 0 {
		bad = append(bad[:maxNamedEntries], fmt.Errorf("and %d more", more))
	}
	return prices, omitted, errors.Join(bad...)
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
