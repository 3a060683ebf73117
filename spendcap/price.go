package spendcap

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"math"
	"math/bits"
	"strings"
)

const million = 1_000_000

// Usage counts a call's tokens. The counts are disjoint: Input leaves out cached tokens.
type Usage struct {
	Input      int64 `json:"input"`
	CacheRead  int64 `json:"cache_read"`
	CacheWrite int64 `json:"cache_write"`
	Output     int64 `json:"output"`
}

func (u Usage) validate(field string) error {
	if u.Input|u.CacheRead|u.CacheWrite|u.Output >= 0 {
		return nil
	}
	return fmt.Errorf("spendcap: %s.%w", field, firstNegative(u.Input, u.CacheRead, u.CacheWrite, u.Output))
}

func firstNegative[T ~int64](input, cacheRead, cacheWrite, output T) error {
	names := [...]string{"Input", "CacheRead", "CacheWrite", "Output"}
	for i, v := range [...]T{input, cacheRead, cacheWrite, output} {
		if v < 0 {
			return fmt.Errorf("%s is negative: %v", names[i], v)
		}
	}
	return nil
}

// Price is what a model charges per million tokens. A cache price of 0 means
// the input price.
type Price struct {
	Input      Money `json:"input"`
	CacheRead  Money `json:"cache_read,omitzero"`
	CacheWrite Money `json:"cache_write,omitzero"`
	Output     Money `json:"output"`
	// FreeCacheRead and FreeCacheWrite make a cache price of 0 mean free.
	FreeCacheRead  bool  `json:"free_cache_read,omitzero"`
	FreeCacheWrite bool  `json:"free_cache_write,omitzero"`
	Tiers          Tiers `json:"tiers,omitzero"`
	// Extra holds all other rates, such as those of service tiers, audio tokens, images
	// and searches.
	Extra ExtraRates `json:"extra,omitzero"`
	// Source is set by [LoadLiteLLM], and holds the entry's provider and a checksum.
	// Leave it empty in your own prices. An entry that you change or rename no longer
	// fits its checksum, and so counts as your own.
	Source string `json:"source,omitzero"`
}

const sourcePrefix = "litellm:"

// source returns the Source of an entry that was read under this name. It is stored
// with users' prices, so what it sums must not change.
func (p *Price) source(name, provider string) string {
	text := fmt.Appendf(nil, "%q %d %d %d %d %t %t %s", name, p.Input, p.CacheRead, p.CacheWrite, p.Output,
		p.FreeCacheRead, p.FreeCacheWrite, string(p.Extra))
	for _, t := range p.Tiers {
		text = fmt.Appendf(text, " %d %d %d %d %d", t.Above, t.Input, t.CacheRead, t.CacheWrite, t.Output)
	}
	return fmt.Sprintf("%s%s:%08x", sourcePrefix, cleanText(provider), crc32.ChecksumIEEE(text))
}

// loadedFor returns the file's label for the entry's provider, and whether the entry
// is still as it was read under this name.
func (p *Price) loadedFor(name string) (provider string, loaded bool) {
	rest, ok := strings.CutPrefix(p.Source, sourcePrefix)
	if !ok {
		return "", false
	}
	provider = rest[:max(strings.LastIndexByte(rest, ':'), 0)]
	return provider, p.Source == p.source(name, provider)
}

// Tiers holds long-context prices by rising Above; unused ones are zero. It is
// an array so that prices can be compared with ==.
type Tiers [4]Tier

// Tier reprices the whole of a call whose prompt, cached tokens included, is
// longer than Above. A price of 0 keeps the one below.
type Tier struct {
	Above      int64 `json:"above"`
	Input      Money `json:"input,omitzero"`
	CacheRead  Money `json:"cache_read,omitzero"`
	CacheWrite Money `json:"cache_write,omitzero"`
	Output     Money `json:"output,omitzero"`
}

// MarshalJSON writes the tiers in use.
func (t Tiers) MarshalJSON() ([]byte, error) {
	n := len(t)
	for n > 0 && t[n-1] == (Tier{}) {
		n--
	}
	return json.Marshal(t[:n])
}

// UnmarshalJSON refuses tiers that an array would drop in silence, and unknown fields.
func (t *Tiers) UnmarshalJSON(data []byte) error {
	var list []Tier
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&list); err != nil {
		return fmt.Errorf("spendcap: tiers: %w", err)
	}
	if len(list) > len(t) {
		return fmt.Errorf("spendcap: %d tiers; the limit is %d", len(list), len(t))
	}
	*t = Tiers{}
	copy(t[:], list)
	return nil
}

// Rates holds the prices, per million tokens, that one call paid. Any long-context tier
// has been applied, and 0 means free.
type Rates struct {
	Input      Money `json:"input"`
	CacheRead  Money `json:"cache_read"`
	CacheWrite Money `json:"cache_write"`
	Output     Money `json:"output"`
}

// Cost returns what u costs at the standard rates: the exact sum, rounded up once to a billionth.
func (p Price) Cost(u Usage) (Money, error) {
	if err := p.validate(); err != nil {
		return 0, fmt.Errorf("spendcap: Price.%w", err)
	}
	if !p.billsTokens() {
		return 0, fmt.Errorf("spendcap: the price is not by the token: %w", ErrUnpriced)
	}
	return p.cost(u, "Usage")
}

func (p *Price) validate() error {
	if err := firstNegative(p.Input, p.CacheRead, p.CacheWrite, p.Output); err != nil {
		return err
	}
	var below int64
	for i, t := range p.Tiers {
		if t == (Tier{}) {
			below = math.MaxInt64
			continue
		}
		if t.Above <= below {
			return fmt.Errorf("Tiers[%d].Above is %d; tiers must rise from above 0, with no gap", i, t.Above)
		}
		if err := firstNegative(t.Input, t.CacheRead, t.CacheWrite, t.Output); err != nil {
			return fmt.Errorf("Tiers[%d].%w", i, err)
		}
		below = t.Above
	}
	return p.Extra.validate()
}

func (p *Price) rates(u Usage) Rates {
	r := Rates{p.Input, p.CacheRead, p.CacheWrite, p.Output}
	for i := range p.Tiers {
		t := &p.Tiers[i]
		if t.Above == 0 || u.prompt() <= t.Above {
			break
		}
		r = Rates{
			cmp.Or(t.Input, r.Input), cmp.Or(t.CacheRead, r.CacheRead),
			cmp.Or(t.CacheWrite, r.CacheWrite), cmp.Or(t.Output, r.Output),
		}
	}
	if r.CacheRead == 0 && !p.FreeCacheRead {
		r.CacheRead = r.Input
	}
	if r.CacheWrite == 0 && !p.FreeCacheWrite {
		r.CacheWrite = r.Input
	}
	return r
}

// cost names u as field in its errors.
func (p *Price) cost(u Usage, field string) (Money, error) {
	if err := u.validate(field); err != nil {
		return 0, err
	}
	r := p.rates(u)
	sum := wide{lo: million - 1}.plus(u.Input, r.Input).plus(u.Output, r.Output).
		plus(u.CacheRead, r.CacheRead).plus(u.CacheWrite, r.CacheWrite)
	if sum.overflows() {
		return 0, fmt.Errorf("spendcap: cost of %s %+v: %w", field, u, ErrOverflow)
	}
	return sum.millionths(), nil
}

// wide is a 128-bit sum, which holds four products of non-negative int64s.
type wide struct{ hi, lo uint64 }

func (w wide) plus(tokens int64, rate Money) wide {
	hi, lo := bits.Mul64(uint64(tokens), uint64(rate))
	lo, carry := bits.Add64(w.lo, lo, 0)
	return wide{w.hi + hi + carry, lo}
}

// overflows reports whether a millionth of the sum is too large for Money.
func (w wide) overflows() bool { return w.hi >= million/2 }

func (w wide) millionths() Money {
	if w.hi == 0 {
		return Money(w.lo / million)
	}
	quotient, _ := bits.Div64(w.hi, w.lo, million)
	return Money(quotient)
}
