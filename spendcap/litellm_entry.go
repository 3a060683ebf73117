package spendcap

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	liteInput      = "input_cost_per_token"
	liteOutput     = "output_cost_per_token"
	liteCacheRead  = "cache_read_input_token_cost"
	liteCacheWrite = "cache_creation_input_token_cost"
	liteSearch     = "search_context_cost_per_query"
	liteRanges     = "tiered_pricing"
	liteFactors    = "provider_specific_entry"
	liteFast       = "fast"
	liteUplift     = "regional_processing_uplift_multiplier_"
)

var (
	// liteKey splits a key into what it prices, the prompt's length and the service tier.
	liteKey = regexp.MustCompile(`^(.*?)(?:_above_([1-9]\d{0,8})k_tokens)?(?:_(priority|flex|batches))?$`)
	// liteOtherUnit matches the price of a call's input or output in any unit.
	liteOtherUnit = regexp.MustCompile(`^(input|output)_cost_per_`)
	// liteTiers maps the ending of a key to its service tier.
	liteTiers = map[string]ServiceTier{"priority": ServiceTierPriority, "flex": ServiceTierFlex, "batches": ServiceTierBatch}

	errNoPrice = errors.New("it has no price that can be applied")
)

// liteFields is one model of LiteLLM's file, or one row of its tiered_pricing.
type liteFields map[string]json.RawMessage

func (f liteFields) has(key string) bool { return f[key] != nil && string(f[key]) != "null" }

// liteEntry is an entry that is being read.
type liteEntry struct {
	liteFields
	mode    string
	rates   []ExtraRate
	omitted []Omission // of keys
}

// readEntry returns errNoPrice for an entry that is sound but of no use.
func readEntry(model string, fields liteFields) (Price, []Omission, error) {
	e := &liteEntry{liteFields: fields, mode: unquoted(fields["mode"])}
	if err := e.readRanges(); err != nil {
		return Price{}, nil, err
	}
	provider := unquoted(fields["litellm_provider"])
	if isGoogle := provider == "gemini" || companyOf(provider) == "vertex_ai"; isGoogle && strings.Contains(model, "gemini") &&
		!e.has("web_search_billing_unit") || unquoted(fields["web_search_billing_unit"]) == "per_prompt" {
		e.billSearchesOnce()
	}
	p, err := e.price()
	if err != nil {
		return Price{}, nil, err
	}
	p.Extra = NewExtraRates(append(p.Extra.List(), e.multiples(p.allRates())...)...)
	p.Source = p.source(model, provider)
	return p, e.omitted, p.validate()
}

func (e *liteEntry) omit(key, reason string) {
	e.omitted = append(e.omitted, Omission{Key: key, Reason: reason})
}

// readRanges reads the entry's keys. The rows of tiered_pricing, if it has token
// prices, say what longer prompts pay.
func (e *liteEntry) readRanges() error {
	var rows []liteFields
	if e.has(liteRanges) && json.Unmarshal(e.liteFields[liteRanges], &rows) != nil {
		return errors.New("tiered_pricing is not a list of objects")
	}
	rows = slices.DeleteFunc(rows, func(row liteFields) bool { return !row.has(liteInput) })
	if len(rows) == 0 && e.has(liteRanges) {
		e.omit(liteRanges, "its rows have no token prices")
	}
	for i, row := range rows {
		var bounds []float64
		if json.Unmarshal(row["range"], &bounds) != nil || len(bounds) == 0 || bounds[0] < 0 || bounds[0] > 1e15 {
			return fmt.Errorf("tiered_pricing[%d].range is not a range of tokens", i)
		}
		if bounds[0] == 0 {
			maps.Copy(e.liteFields, row)
		} else if err := e.readKeys(row, int64(bounds[0])); err != nil {
			return fmt.Errorf("tiered_pricing[%d].%w", i, err)
		}
	}
	return e.readKeys(e.liteFields, 0)
}

// readKeys fails only for a standard token price. Any other key that cannot be
// read leaves its unit without a rate, which marks the calls that use it.
func (e *liteEntry) readKeys(fields liteFields, above int64) error {
	prices := priceKeys(fields)
	keys := slices.Sorted(maps.Keys(prices))
	slices.SortStableFunc(keys, func(a, b string) int { return cmp.Compare(e.preference(a), e.preference(b)) })
	for _, key := range keys {
		r, _ := e.meaning(key)
		if r.Unit == "" {
			if !isZero(prices[key]) {
				e.omit(key, "no call is counted in this unit, or another key prices the same work")
			}
			continue
		}
		r.Above = max(r.Above, above)
		u := r.Unit.info()
		var err error
		r.Price, err = liteAmount(key, prices[key], u.priced())
		standard := u.kind == tokenTotal && r.ServiceTier == ""
		taken := slices.IndexFunc(e.rates, func(have ExtraRate) bool { return compareRates(have, r) == 0 })
		switch {
		case err != nil && standard:
			return err
		case err != nil:
			e.omit(key, err.Error())
		case r.Price == 0 && (!standard || r.Above > 0):
			// The file writes 0 for what does not apply.
		case taken < 0:
			e.rates = append(e.rates, r)
		case e.rates[taken].Price == 0:
			e.rates[taken] = r
		default:
			e.omit(key, "another key prices the same work")
		}
	}
	return nil
}

// priced returns how many of the file's units a rate pays for. The file prices
// one token or one second.
func (u *unitInfo) priced() int64 {
	if u.per == million {
		return million
	}
	return 1
}

// priceKeys returns the fields that hold a price, with those inside the search fee.
func priceKeys(fields liteFields) liteFields {
	prices := make(liteFields)
	for key, raw := range fields {
		var sizes liteFields
		switch {
		case !strings.Contains(key, "cost") || !fields.has(key):
		case key == liteSearch && json.Unmarshal(raw, &sizes) == nil:
			for size, price := range sizes {
				prices[key+"."+size] = price
			}
		default:
			prices[key] = raw
		}
	}
	return prices
}

// meaning returns the rate that a key gives, without its price, and the key's place
// among those of its unit.
func (e *liteEntry) meaning(key string) (ExtraRate, int) {
	parts := liteKey.FindStringSubmatch(key)
	if parts == nil {
		return ExtraRate{}, 0
	}
	thousands, _ := strconv.ParseInt(parts[2], 10, 64) // at most nine digits, or none
	for _, u := range units {
		if place := slices.Index(u.keys, parts[1]); place >= 0 && (u.modes == nil || slices.Contains(u.modes, e.modeOrGuess(u))) {
			return ExtraRate{Unit: u.unit, Above: thousands * 1000, ServiceTier: liteTiers[parts[3]]}, place
		}
	}
	return ExtraRate{}, 0
}

// modeOrGuess lets an entry with neither a mode nor token prices be of any mode.
func (e *liteEntry) modeOrGuess(u unitInfo) string {
	if e.mode == "" && !e.has(liteInput) {
		return u.modes[0]
	}
	return e.mode
}

func (e *liteEntry) preference(key string) int {
	_, place := e.meaning(key)
	return place
}

func (e *liteEntry) billSearchesOnce() {
	e.rates = slices.DeleteFunc(e.rates, func(r ExtraRate) bool { return r.Unit.isWebSearch() && r.Unit != WebSearches })
	for i := range e.rates {
		if e.rates[i].Unit == WebSearches {
			e.rates[i].Unit = SearchingRequests
		}
	}
}

// price puts the standard token rates in their fields, and the rest in Extra.
func (e *liteEntry) price() (Price, error) {
	steps := map[int64]*Tier{0: {}}
	var extra []ExtraRate
	for _, r := range e.rates {
		i := slices.Index(totals[:], r.Unit)
		if i < 0 || r.ServiceTier != "" {
			extra = append(extra, r)
			continue
		}
		t := cmp.Or(steps[r.Above], &Tier{Above: r.Above})
		*[...]*Money{&t.Input, &t.CacheRead, &t.CacheWrite, &t.Output}[i], steps[r.Above] = r.Price, t
	}
	for above, t := range steps {
		// A model that writes nothing else may have only such a price for its output.
		t.Output = cmp.Or(t.Output, e.rate(ReasoningTokens, above), e.rate(ImageOutputTokens, above), e.rate(AudioOutputTokens, above))
	}
	base := steps[0]
	if !e.has(liteInput) && base.Output > 0 {
		base.Input = cmp.Or(e.rate(AudioInputTokens, 0), e.rate(ImageInputTokens, 0))
	}
	p := Price{Extra: NewExtraRates(extra...)}
	if !e.pricesTokens(base) {
		if p.billsTokens() {
			return Price{}, errNoPrice
		}
		return p, nil
	}
	p.Input, p.CacheRead, p.CacheWrite, p.Output = base.Input, base.CacheRead, base.CacheWrite, base.Output
	p.FreeCacheRead, p.FreeCacheWrite = p.CacheRead == 0 && e.has(liteCacheRead), p.CacheWrite == 0 && e.has(liteCacheWrite)
	if len(steps)-1 > len(p.Tiers) {
		return Price{}, fmt.Errorf("%d long-context tiers; the limit is %d", len(steps)-1, len(p.Tiers))
	}
	for i, above := range slices.Sorted(maps.Keys(steps))[1:] {
		p.Tiers[i] = *steps[above]
	}
	return p, nil
}

func (e *liteEntry) rate(unit Unit, above int64) Money {
	for _, r := range e.rates {
		if r.Unit == unit && r.Above == above && r.ServiceTier == "" {
			return r.Price
		}
	}
	return 0
}

// pricesTokens reports whether the token prices are complete, so that a 0 among them means free.
func (e *liteEntry) pricesTokens(base *Tier) bool {
	generates := slices.Contains([]string{"chat", "completion", "responses", "image_generation", "audio_speech"}, e.mode)
	switch {
	case !e.has(liteInput) && base.Input == 0, generates && !e.has(liteOutput) && base.Output == 0:
		return false
	case base.Input > 0 || base.Output > 0:
		return true
	}
	for key, raw := range e.liteFields {
		if amount, err := strconv.ParseFloat(unquoted(raw), 64); err == nil && amount > 0 && liteOtherUnit.MatchString(key) {
			return false
		}
	}
	return true
}

// multiples returns the token rates that the entry gives as factors: for the fast
// tier, and then for each region, since the two stack.
func (e *liteEntry) multiples(rates []ExtraRate) []ExtraRate {
	var factors liteFields
	if json.Unmarshal(e.liteFields[liteFactors], &factors) != nil || factors == nil {
		factors = liteFields{}
	}
	for key, raw := range e.liteFields {
		if region, ok := strings.CutPrefix(key, liteUplift); ok {
			factors[region] = raw
		}
	}
	rates = slices.DeleteFunc(rates, func(r ExtraRate) bool { return !r.Unit.info().isToken() })
	var fast, regional []ExtraRate
	for _, r := range e.times(rates, liteFast, factors[liteFast]) {
		if r.ServiceTier == "" {
			r.ServiceTier = ServiceTierFast
			fast = append(fast, r)
		}
	}
	delete(factors, liteFast)
	for _, region := range slices.Sorted(maps.Keys(factors)) {
		if len(regional) > maxRates {
			break // validation refuses the entry
		}
		for _, r := range e.times(slices.Concat(rates, fast), region, factors[region]) {
			r.Region = region
			regional = append(regional, r)
		}
	}
	return append(fast, regional...)
}

func (e *liteEntry) times(rates []ExtraRate, name string, raw json.RawMessage) []ExtraRate {
	if raw == nil {
		return nil
	}
	factor, err := liteAmount(name, raw, 1)
	if err != nil || factor == 0 || name == "" || !isLabel(name) {
		e.omit(name, "it is not a factor for a tier or region")
		return nil
	}
	rates = slices.Clone(rates)
	for i := range rates {
		rates[i].Price = scaled(rates[i].Price, int64(factor), int64(Dollar))
	}
	return rates
}

// liteAmount returns the price of so many units, from the file's own digits.
// Rounding to the nearest billionth removes float noise such as 1.5000999999999998e-07.
func liteAmount(key string, raw json.RawMessage, units int64) (Money, error) {
	exact, err := scaleDecimal(unquoted(raw), units*int64(Dollar))
	if err != nil || exact.Sign() < 0 {
		return 0, fmt.Errorf("%s is %.60s; want a number of at least 0", key, raw)
	}
	exact.Add(exact, big.NewRat(1, 2))
	rounded := new(big.Int).Quo(exact.Num(), exact.Denom())
	if !rounded.IsInt64() {
		return 0, fmt.Errorf("%s is %s: %w", key, raw, ErrOverflow)
	}
	return Money(rounded.Int64()), nil
}

func isZero(raw json.RawMessage) bool {
	amount, err := strconv.ParseFloat(unquoted(raw), 64)
	return err == nil && amount == 0
}

func unquoted(raw json.RawMessage) string { return strings.Trim(string(raw), `" `) }
