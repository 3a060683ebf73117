package spendcap

import (
	"fmt"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
)

// Prices holds prices by model name.
type Prices map[string]Price

func (p Prices) validate() error {
	for model, price := range p {
		if err := price.validate(); err != nil {
			return fmt.Errorf("spendcap: Prices[%q].%w", model, err)
		}
	}
	return nil
}

// maxMatches bounds the cache of matched names, which callers choose.
const maxMatches = 4096

// priceList is a private copy of Prices with a cache. It is safe for concurrent use.
type priceList struct {
	prices  Prices
	behind  map[string]string
	matches sync.Map // of a name, or a providerModel, to its *pricedModel
	misses  atomic.Int64
}

type providerModel struct{ provider, variant, model string }

// pricedModel is never changed. Totals keep its copy of the name, since the
// caller's may be a slice of a whole request.
type pricedModel struct {
	identity
	name   string
	tariff *tariff // nil if there is none
}

func newPriceList(prices Prices) (*priceList, error) {
	if err := prices.validate(); err != nil {
		return nil, err
	}
	return &priceList{prices: maps.Clone(prices), behind: prices.behindProviders()}, nil
}

func (l *priceList) find(provider, model string) *pricedModel {
	var found any
	if provider == "" {
		found, _ = l.matches.Load(model)
	} else {
		found, _ = l.matches.Load(providerModel{provider: provider, model: model})
	}
	if found != nil {
		return found.(*pricedModel)
	}
	name, ok := l.prices.match(provider, model, func() map[string]string { return l.behind })
	return l.remember(providerModel{provider: provider, model: model}, name, ok)
}

// variant returns the entry for an image of one quality and size, or else of that size.
// The file puts an image's variant before the model's name, and a video's after it.
func (l *priceList) variant(provider, variant, model string) *tariff {
	key := providerModel{provider, variant, model}
	if found, ok := l.matches.Load(key); ok {
		return found.(*pricedModel).tariff
	}
	lookUp := func(name string) (string, bool) {
		if provider != "" {
			return l.prices.providerEntry(provider, name)
		}
		_, ok := l.prices[name]
		return name, ok
	}
	name, ok := lookUp(dateSuffix.ReplaceAllString(model, "") + "-" + variant)
	for ; variant != "" && !ok; _, variant, _ = strings.Cut(variant, "/") {
		name, ok = lookUp(variant + "/" + model)
	}
	return l.remember(key, name, ok).tariff
}

func (l *priceList) remember(key providerModel, entry string, ok bool) *pricedModel {
	if l.misses.Add(1)%maxMatches == 0 {
		l.matches.Clear()
	}
	key = providerModel{strings.Clone(key.provider), strings.Clone(key.variant), strings.Clone(key.model)}
	found := &pricedModel{identity: identify(key.model), name: key.model}
	if ok {
		found.tariff = newTariff(strings.Clone(entry), l.prices[entry])
	}
	if key.provider == "" && key.variant == "" {
		l.matches.Store(key.model, found)
	} else {
		l.matches.Store(key, found)
	}
	return found
}
