package spendcap

import (
	"cmp"
	"fmt"
	"strings"
)

// Bill says what a call is to pay for, where its model and four counts do not tell
// the price. The transport makes one for each call. It is never changed once given.
type Bill struct {
	// Parts holds a part for each request, and for each further pass of a model in one.
	Parts []Part `json:"parts"`
	// RequestID is the provider's name for the request, for the record.
	RequestID string `json:"request_id,omitzero"`
	// RouteProviders, by route, replaces the parts' Provider for a call on that route.
	RouteProviders map[string]string `json:"route_providers,omitzero"`
}

// FixedCost returns the bill for work whose cost is known in money. It needs no price.
func FixedCost(cost Money) *Bill { return &Bill{Parts: []Part{{Cost: &cost}}} }

// Part is the work of one model in one request.
type Part struct {
	// Provider is who bills it, by its name in LiteLLM's file, and may end in a
	// region: "azure", "bedrock/eu-west-2". If it is empty, the name alone finds the price.
	Provider string `json:"provider,omitzero"`
	// Model is the one that was asked for; empty means the call's.
	Model string `json:"model,omitzero"`
	// Deployment says that Model is a name of the account's own, so that a likeness
	// to a model's name proves nothing.
	Deployment bool `json:"deployment,omitzero"`
	// AnyProvider says that you chose Model for its price. If Provider has no entry for it,
	// the one that the name alone finds stands in, and the charge is an estimate.
	AnyProvider bool `json:"any_provider,omitzero"`
	// ServedModel is the model that the reply names.
	ServedModel string `json:"served_model,omitzero"`
	// Variant is an image's quality and size, as the file puts them before a model's
	// name: "hd/1024-x-1792".
	Variant string `json:"variant,omitzero"`
	// ServiceTier and Region select rates. Empty means the standard ones.
	ServiceTier ServiceTier `json:"service_tier,omitzero"`
	Region      string      `json:"region,omitzero"`

	Usage Usage `json:"usage,omitzero"`
	// Estimated says that the provider did not report Usage.
	Estimated bool `json:"estimated,omitzero"`
	// Counts holds the other units.
	Counts []Count `json:"counts,omitzero"`

	// Cost, if set, is the charge for this part, whatever its price.
	Cost *Money `json:"cost,omitzero"`
	// ReportedCost is what the provider says that it charged. It is the charge unless the
	// model has a price of your own.
	ReportedCost *Money `json:"reported_cost,omitzero"`
}

// Count is an amount of a unit other than the four of [Usage].
type Count struct {
	Unit Unit  `json:"unit"`
	N    int64 `json:"n"`
	// Estimated says that the provider did not report it.
	Estimated bool `json:"estimated,omitzero"`
}

// Item is one line of a record's cost: Count times Rate, over Per.
type Item struct {
	Unit  Unit  `json:"unit"`
	Count int64 `json:"count"`
	Rate  Money `json:"rate"`
	Per   int64 `json:"per"`
	// PricedAs names the entry that the rate is from, if it is not the record's.
	PricedAs string `json:"priced_as,omitempty"`
	// Estimated says that the unit had no rate of its own on the request's terms.
	Estimated bool `json:"estimated,omitempty"`
}

// Usage returns the sum of the parts' tokens, without those that are only a guess at
// work with another measure.
func (b *Bill) Usage() Usage {
	var sum Usage
	for i := range b.Parts {
		sum = sum.plus(reportedUsage(&b.Parts[i]))
	}
	return sum
}

// Validate returns an error that names the first bad field.
func (b *Bill) Validate() error {
	if b == nil {
		return nil
	}
	for i := range b.Parts {
		if err := b.Parts[i].validate(); err != nil {
			return fmt.Errorf("Bill.Parts[%d].%w", i, err)
		}
	}
	return nil
}

func (p *Part) validate() error {
	u := p.Usage
	switch {
	case u.Input|u.CacheRead|u.CacheWrite|u.Output < 0:
		return fmt.Errorf("Usage.%w", firstNegative(u.Input, u.CacheRead, u.CacheWrite, u.Output))
	case p.Cost != nil && *p.Cost < 0:
		return badField("Cost", "is negative: %v", *p.Cost)
	case p.ReportedCost != nil && *p.ReportedCost < 0:
		return badField("ReportedCost", "is negative: %v", *p.ReportedCost)
	case !isLabel(string(p.ServiceTier)) || !isLabel(p.Region):
		return badField("ServiceTier", "and Region are %.60q and %.60q; %s", p.ServiceTier, p.Region, labelRule)
	case max(len(p.Provider), len(p.Model), len(p.ServedModel), len(p.Variant)) > MaxName:
		return cmp.Or(tooLong("Provider", p.Provider, MaxName), tooLong("Model", p.Model, MaxName),
			tooLong("ServedModel", p.ServedModel, MaxName), tooLong("Variant", p.Variant, MaxName))
	}
	for i, c := range p.Counts {
		switch {
		case c.N < 0:
			return fmt.Errorf("Counts[%d].N is negative: %d", i, c.N)
		case c.Unit == "" || !isLabel(string(c.Unit)):
			return fmt.Errorf("Counts[%d].Unit is %.60q; %s", i, c.Unit, labelRule)
		case c.Unit.info().kind == tokenTotal:
			return fmt.Errorf("Counts[%d].Unit is %s, which belongs in Usage", i, c.Unit)
		}
	}
	return nil
}

// cleanText makes a provider's text fit for any Store, which must never refuse a
// charge because of it.
func cleanText(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text[:min(len(text), MaxName)], ""), "\x00", "")
}
