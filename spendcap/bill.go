package spendcap

import (
	"cmp"
	"fmt"
	"strings"
)

// Bill describes what a call pays for, when its model and its [Usage] are not enough to
// price it: images, web searches, a service tier or several requests, for example.
// Package transport makes bills by itself. Do not change a Bill after you have passed it
// to a Ledger.
type Bill struct {
	// Parts has one element for each request. A request in which several models ran has
	// one for each of them.
	Parts []Part `json:"parts"`
	// RequestID is the provider's ID for the request. It is copied to the record.
	RequestID string `json:"request_id,omitzero"`
	// RouteProviders is for a call that may run on several routes, which different
	// providers bill. It maps a route to the provider that replaces Part.Provider there.
	RouteProviders map[string]string `json:"route_providers,omitzero"`
}

// FixedCost returns a bill for an amount that you already know. The model needs no
// price.
func FixedCost(cost Money) *Bill { return &Bill{Parts: []Part{{Cost: &cost}}} }

// Part is the work that one model did in one request. Most parts need only Usage or
// Counts. The fields before them choose the entry of [Prices] and its rates.
type Part struct {
	// Provider is who bills the work, named as in LiteLLM's file and optionally followed
	// by a region: "azure" or "bedrock/eu-west-2". Of the entries in that file, only
	// this provider's are then used. If it is empty, the model's name alone finds the
	// price.
	Provider string `json:"provider,omitzero"`
	// Model is the model that the request asked for. Empty means the call's model.
	Model string `json:"model,omitzero"`
	// Deployment says that Model is a name which the account's owner chose, as on Azure.
	// ServedModel then sets the price, even if the two names look alike.
	Deployment bool `json:"deployment,omitzero"`
	// AnyProvider allows another provider's entry for Model if Provider has none. The
	// charge is then marked as estimated.
	AnyProvider bool `json:"any_provider,omitzero"`
	// ServedModel is the model that the reply names. If it is a different model and has
	// a price, that price is charged, unless Model has a price of your own.
	ServedModel string `json:"served_model,omitzero"`
	// Variant is the quality or size of an image or video, as LiteLLM's file joins it to
	// the model's name: "hd/1024-x-1792" or "high-res".
	Variant string `json:"variant,omitzero"`
	// ServiceTier and Region select rates. Empty means the standard ones.
	ServiceTier ServiceTier `json:"service_tier,omitzero"`
	Region      string      `json:"region,omitzero"`

	Usage Usage `json:"usage,omitzero"`
	// Estimated says that the provider did not report Usage.
	Estimated bool `json:"estimated,omitzero"`
	// Counts holds what Usage cannot: kinds of token, images, searches and other units.
	Counts []Count `json:"counts,omitzero"`

	// Cost, if set, is charged for this part, and no price is looked up.
	Cost *Money `json:"cost,omitzero"`
	// ReportedCost is what the provider says that it charged. If set, it is charged,
	// unless the model has a price of your own.
	ReportedCost *Money `json:"reported_cost,omitzero"`
}

// Count is an amount of one [Unit]. The four token counts of [Usage] belong there, and
// not in a Count.
type Count struct {
	Unit Unit  `json:"unit"`
	N    int64 `json:"n"`
	// Estimated says that the provider did not report it.
	Estimated bool `json:"estimated,omitzero"`
}

// Usage returns the sum of the parts' tokens. It leaves out the estimated tokens of a
// part that is also counted in images, seconds or a similar unit.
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
