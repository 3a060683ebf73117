package spendcap

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Period is how often a budget resets, at midnight in the Ledger's time zone.
type Period uint8

// The periods. A Week starts on Monday. A Lifetime budget never resets, as suits an
// agent's run or prepaid credit. It has a Shared name, and starts at 0 when first named.
const (
	Day Period = iota
	Week
	Month
	Lifetime
)

var periodNames = [...]string{Day: "day", Week: "week", Month: "month", Lifetime: "lifetime"}

// String returns day, week, month or lifetime.
func (p Period) String() string {
	if p > Lifetime {
		return fmt.Sprintf("Period(%d)", uint8(p))
	}
	return periodNames[p]
}

// MarshalText implements encoding.TextMarshaler.
func (p Period) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Period) UnmarshalText(text []byte) error {
	for known := Day; known <= Lifetime; known++ {
		if string(text) == known.String() {
			*p = known
			return nil
		}
	}
	return fmt.Errorf("spendcap: period %q is not day, week or month, nor lifetime", text)
}

// Budget caps what is spent in a period.
type Budget struct {
	// Cap is the most that may be spent and held. A cap of 0 blocks every call.
	Cap    Money  `json:"cap"`
	Period Period `json:"period,omitzero"`
	// Shared names a budget that several tenants can draw on. It counts only the calls
	// that name it. Empty means the tenant's own budget, which counts all of the
	// tenant's calls.
	Shared string `json:"shared,omitempty"`
	// AlertAt lists shares of the cap, such as 0.5, each of which alerts once a
	// period when settled spend is above it. Nil means 0.9; empty means none.
	AlertAt []float64 `json:"alert_at,omitzero"`
	// AlertOnly makes the budget alert and never refuse.
	AlertOnly bool `json:"alert_only,omitzero"`
	// Private keeps a Shared name to one tenant, so that two tenants' budgets of the
	// same name are separate.
	Private bool `json:"private,omitzero"`
	// StartDay is the day of the month on which a Month begins. In a month that is too
	// short, it begins on the last day. 0 means 1.
	StartDay int `json:"start_day,omitzero"`
	// ForgetAfter lets the Ledger forget a Lifetime budget once no call has named it for
	// this long. The budget then starts again at 0. A ForgetAfter of 0 means never. If
	// calls give different values, the longest applies.
	ForgetAfter time.Duration `json:"forget_after_ns,omitzero"`
}

const (
	maxAlerts     = 16
	maxAlertShare = 10
)

var defaultAlertAt = []float64{0.9}

// Validate reports the first field that is wrong.
func (b Budget) Validate() error {
	if err := b.validate(); err != nil {
		return fmt.Errorf("spendcap: Budget.%w", err)
	}
	return nil
}

func (b *Budget) validate() error {
	switch {
	case b.Cap < 0:
		return badField("Cap", "is negative: %v", b.Cap)
	case b.Period > Lifetime:
		return badField("Period", "is unknown: %d", b.Period)
	case len(b.Shared) > MaxName:
		return tooLong("Shared", b.Shared, MaxName)
	case b.Shared == "" && b.Period == Lifetime:
		return badField("Period", "is lifetime, which needs a Shared name")
	case b.Shared == "" && b.Private:
		return badField("Private", "is set, which needs a Shared name")
	case !b.Private && looksPrivate(b.Shared):
		return badField("Shared", "is %.60q, which is the stored form of a private name", b.Shared)
	case b.StartDay < 0 || b.StartDay > maxMonth || b.StartDay != 0 && b.Period != Month:
		return badField("StartDay", "is %d for a %v budget; it is 1 to %d, and only for a month", b.StartDay, b.Period, maxMonth)
	case b.ForgetAfter < 0 || b.ForgetAfter != 0 && b.Period != Lifetime:
		return badField("ForgetAfter", "is %v for a %v budget; it is above 0, and only for a lifetime", b.ForgetAfter, b.Period)
	case len(b.AlertAt) > maxAlerts:
		return badField("AlertAt", "has %d thresholds; the limit is %d", len(b.AlertAt), maxAlerts)
	}
	for _, share := range b.AlertAt {
		if !(share > 0 && share <= maxAlertShare) {
			return badField("AlertAt", "holds %v; want a share of the cap above 0 and at most %d, such as 0.9", share, maxAlertShare)
		}
	}
	return nil
}

const privatePrefix = "private:"

// privateName gives the tenant's length, so that no two pairs of names make the same one.
func privateName(tenant, name string) string {
	return privatePrefix + strconv.Itoa(len(tenant)) + ":" + tenant + "/" + name
}

func looksPrivate(name string) bool {
	rest, found := strings.CutPrefix(name, privatePrefix)
	if !found {
		return false
	}
	length, rest, _ := strings.Cut(rest, ":")
	n, err := strconv.Atoi(length)
	return err == nil && 0 < n && n < len(rest) && rest[n] == '/'
}

// account returns the name under which the budget is kept, which is empty for the tenant's own.
func (b *Budget) account(tenant string) string {
	if b.Private {
		return privateName(tenant, b.Shared)
	}
	return b.Shared
}

func (b *Budget) shares() []float64 {
	if b.AlertAt == nil {
		return defaultAlertAt
	}
	return b.AlertAt
}

// nearAlert is a cheap test that is true whenever spent is above a threshold.
func (b *Budget) nearAlert(spent Money) bool {
	for _, share := range b.shares() {
		if float64(spent) > (share-1.0/million)*float64(b.Cap) {
			return true
		}
	}
	return false
}

// threshold takes share to the nearest millionth, so that 0.9 of 50 is exactly 45.
func (b *Budget) threshold(share float64) Money {
	parts := Money(math.Round(share * million))
	whole, rest := b.Cap/million, b.Cap%million
	if parts > 0 && whole > math.MaxInt64/parts {
		return math.MaxInt64
	}
	return clampedAdd(whole*parts, rest*parts/million)
}

// appendThresholds fills the empty slice amounts with distinct thresholds, rising.
func (b *Budget) appendThresholds(amounts []Money) []Money {
	for _, share := range b.shares() {
		amounts = append(amounts, b.threshold(share))
	}
	slices.Sort(amounts)
	return slices.Compact(amounts)
}

func (b *Budget) alert(tenant string, above, spent Money, cal *calendar) Alert {
	i := slices.IndexFunc(b.shares(), func(share float64) bool { return b.threshold(share) == above })
	return Alert{Tenant: tenant, Budget: *b, Threshold: b.shares()[i], Spent: spent, Resets: cal.period(b).resets}
}

func capped(budgets []Budget) bool {
	for i := range budgets {
		if !budgets[i].AlertOnly {
			return true
		}
	}
	return false
}

// Alert says that settled spend is above one of a budget's thresholds.
type Alert struct {
	// Tenant is the tenant whose call raised the alert, even if the budget is shared.
	Tenant string
	Budget Budget
	// Threshold is the share of the cap that was passed, such as 0.9.
	Threshold float64
	Spent     Money
	Resets    time.Time // zero for a Lifetime
}

// Balance is what a budget has spent and holds in its current period.
type Balance struct {
	Budget Budget `json:"budget"`
	Spent  Money  `json:"spent"`
	Held   Money  `json:"held"`
	// Resets is zero for a Lifetime.
	Resets time.Time `json:"resets,omitzero"`
}

// Left returns what a new call could hold, which is never negative.
func (b Balance) Left() Money {
	if b.Budget.Cap == 0 {
		return 0
	}
	return max(0, clampedAdd(b.Budget.Cap, -clampedAdd(b.Spent, b.Held)))
}
