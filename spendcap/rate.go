package spendcap

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// ServiceTier is a class of service that a provider sells at prices of its own. The
// empty ServiceTier is the standard one. Any other name of lower-case letters, digits,
// "_" and "-" may be used too, if [Price.Extra] has rates for it.
type ServiceTier string

// The service tiers that LiteLLM's file has prices for.
const (
	ServiceTierPriority ServiceTier = "priority"
	ServiceTierFlex     ServiceTier = "flex"
	ServiceTierBatch    ServiceTier = "batch"
	ServiceTierFast     ServiceTier = "fast"
)

// ExtraRate is a price that the token fields of [Price] cannot express, such as that of
// an image, of a web search or of tokens in another service tier.
type ExtraRate struct {
	Unit Unit `json:"unit"`
	// Price is for a million tokens, pixels or characters, for a second of sound or
	// video, or for one of any other unit. 0 means free.
	Price Money `json:"price"`
	// ServiceTier and Region, if set, limit the rate to requests that were served in
	// that tier or region.
	ServiceTier ServiceTier `json:"service_tier,omitzero"`
	Region      string      `json:"region,omitzero"`
	// Above limits the rate to prompts of more tokens than this, as in a [Tier].
	Above int64 `json:"above,omitzero"`
}

// ExtraRates is a set of [ExtraRate]. Make one with [NewExtraRates]. It is a string only
// so that a [Price] can be compared with ==, and the text in it may change. In JSON it
// is a list.
type ExtraRates string

// maxRates bounds the work of pricing one request.
const maxRates = 512

// NewExtraRates returns a set of the given rates. If two differ only in their Price, the
// later one is kept.
func NewExtraRates(rates ...ExtraRate) ExtraRates {
	rates = slices.Clone(rates)
	slices.Reverse(rates)
	slices.SortStableFunc(rates, compareRates)
	var text strings.Builder
	for _, r := range slices.CompactFunc(rates, func(a, b ExtraRate) bool { return compareRates(a, b) == 0 }) {
		// A bad name is escaped, to be refused with the Price that holds it.
		fmt.Fprintf(&text, "%s,%s,%s,%d,%d;", url.QueryEscape(string(r.Unit)), url.QueryEscape(string(r.ServiceTier)),
			url.QueryEscape(r.Region), r.Above, int64(r.Price))
	}
	return ExtraRates(text.String())
}

func compareRates(a, b ExtraRate) int {
	return cmp.Or(cmp.Compare(a.Region, b.Region), cmp.Compare(a.ServiceTier, b.ServiceTier),
		cmp.Compare(a.Unit, b.Unit), cmp.Compare(a.Above, b.Above))
}

// List returns the rates.
func (e ExtraRates) List() []ExtraRate {
	var rates []ExtraRate
	for rest := string(e); rest != ""; {
		var r ExtraRate
		r, rest = cutRate(rest)
		rates = append(rates, r)
	}
	return rates
}

// cutRate reads the first rate of text. One that cannot be read has no Unit.
func cutRate(text string) (r ExtraRate, rest string) {
	text, rest, _ = strings.Cut(text, ";")
	var fields [5]string
	for i := range fields {
		fields[i], text, _ = strings.Cut(text, ",")
	}
	above, badAbove := strconv.ParseInt(fields[3], 10, 64)
	price, badPrice := strconv.ParseInt(fields[4], 10, 64)
	if badAbove != nil || badPrice != nil {
		return ExtraRate{}, rest
	}
	return ExtraRate{Unit: Unit(fields[0]), ServiceTier: ServiceTier(fields[1]), Region: fields[2], Above: above, Price: Money(price)}, rest
}

func (e ExtraRates) validate() error {
	if n := strings.Count(string(e), ";"); n > maxRates {
		return badField("Extra", "has %d rates; the limit is %d", n, maxRates)
	}
	for rest := string(e); rest != ""; {
		var r ExtraRate
		r, rest = cutRate(rest)
		switch {
		case r.Unit == "":
			return badField("Extra", "has a rate with no Unit")
		case !isLabel(string(r.Unit)) || !isLabel(string(r.ServiceTier)) || !isLabel(r.Region):
			return badField("Extra", "has a rate for %.60q, %.60q, %.60q; %s", r.Unit, r.ServiceTier, r.Region, labelRule)
		case r.Price < 0 || r.Above < 0:
			return badField("Extra", "has a negative Price or Above for %s", r.Unit)
		case r.Unit.info().kind == tokenTotal && r.ServiceTier == "" && r.Region == "":
			return badField("Extra", "has a standard rate for %s, which belongs in the Price's own fields", r.Unit)
		}
	}
	return nil
}

const (
	maxLabel  = 64
	labelRule = `a unit, service tier or region is up to 64 lower-case letters, digits, "_" and "-"`
)

func isLabel(text string) bool {
	for _, c := range []byte(text) {
		if (c < 'a' || c > 'z') && (c < '0' || c > '9') && c != '_' && c != '-' {
			return false
		}
	}
	return len(text) <= maxLabel
}

// MarshalJSON writes the list of rates.
func (e ExtraRates) MarshalJSON() ([]byte, error) {
	if err := e.validate(); err != nil {
		return nil, fmt.Errorf("spendcap: %w", err)
	}
	return json.Marshal(e.List())
}

// UnmarshalJSON refuses unknown fields.
func (e *ExtraRates) UnmarshalJSON(data []byte) error {
	var rates []ExtraRate
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&rates); err != nil {
		return fmt.Errorf("spendcap: extra rates: %w", err)
	}
	*e = NewExtraRates(rates...)
	return nil
}
