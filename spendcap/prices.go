package spendcap

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// Prices holds prices by model name.
type Prices map[string]Price

var (
	dateSuffix   = regexp.MustCompile(`[-@]20\d\d(-[01]\d-[0-3]\d|[01]\d[0-3]\d)$`)
	regionPrefix = regexp.MustCompile(`^(us|us-gov|eu|apac|jp|au|ca|global)\.`)
)

// Match returns the name of the entry that prices model, trying in order:
//
//  1. the name itself, then the name without a date such as -2024-08-06;
//  2. the same after dropping each leading "provider/" and a region such as "eu.";
//  3. entries that are the name behind a provider, if they agree on a price that
//     is not zero.
//
// No other part of a name is dropped, so gpt-4o-mini never pays as gpt-4o.
func (p Prices) Match(model string) (name string, ok bool) {
	if name, ok = p.matchShorter(model); ok {
		return name, true
	}
	name = p.behindProviders()[model]
	return name, name != ""
}

func (p Prices) matchShorter(model string) (string, bool) {
	for name := model; ; {
		for _, candidate := range [...]string{name, dateSuffix.ReplaceAllString(name, "")} {
			if _, ok := p[candidate]; ok {
				return candidate, true
			}
		}
		_, shorter, found := strings.Cut(name, "/")
		if !found {
			shorter = regionPrefix.ReplaceAllString(name, "")
		}
		if shorter == name {
			return "", false
		}
		name = shorter
	}
}

// behindProviders maps each name that follows a provider to an entry for it, or
// to "" if taking one would be a guess.
func (p Prices) behindProviders() map[string]string {
	entries := make(map[string]string)
	for _, name := range slices.Sorted(maps.Keys(p)) {
		_, bare, found := strings.Cut(name, "/")
		if !found {
			continue
		}
		first, seen := entries[bare]
		switch price := p[name]; {
		case price.Input == 0 && price.Output == 0, seen && p[first] != price:
			entries[bare] = ""
		case !seen:
			entries[bare] = name
		}
	}
	return entries
}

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
	matches sync.Map // of names to *pricedModel
	misses  atomic.Int64
}

// pricedModel is never changed. Totals keep its copy of the name, since the
// caller's may be a slice of a whole request.
type pricedModel struct {
	name  string
	price *Price // nil if there is none
}

func newPriceList(prices Prices) (*priceList, error) {
	if err := prices.validate(); err != nil {
		return nil, err
	}
	return &priceList{prices: maps.Clone(prices), behind: prices.behindProviders()}, nil
}

func (l *priceList) find(model string) *pricedModel {
	if found, ok := l.matches.Load(model); ok {
		return found.(*pricedModel)
	}
	if l.misses.Add(1)%maxMatches == 0 {
		l.matches.Clear()
	}
	found := &pricedModel{strings.Clone(model), l.match(model)}
	l.matches.Store(found.name, found)
	return found
}

func (l *priceList) match(model string) *Price {
	name, ok := l.prices.matchShorter(model)
	if !ok {
		if name = l.behind[model]; name == "" {
			return nil
		}
	}
	return new(l.prices[name])
}
