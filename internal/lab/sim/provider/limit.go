package provider

import "time"

// Unit is what a limit counts.
type Unit uint8

// The units. Tokens is input and output together.
const (
	Requests Unit = iota
	Tokens
	InputTokens
	OutputTokens
)

// Count returns what one call of this size amounts to.
func (u Unit) Count(input, output int64) int64 {
	return [...]int64{1, input + output, input, output}[u]
}

// Refill is how a limit comes back.
type Refill uint8

const (
	// Bucket refills evenly, up to the limit.
	Bucket Refill = iota
	// Fixed is whole again at each multiple of the window.
	Fixed
	// Sliding gives each charge back one window after it was made.
	Sliding
)

// Limit is one limit of a provider.
type Limit struct {
	Unit   Unit
	Max    int64
	Window time.Duration // 0: a minute
	Refill Refill
	Hidden bool // enforced, but in no header
}

type charge struct {
	at    time.Duration
	units float64
}

// account is a limit and its balance at the time now.
type account struct {
	Limit
	now     time.Duration
	level   float64
	recent  []charge // of a sliding window, oldest first
	charged float64
	offered float64
}

func newAccount(limit Limit) account {
	return account{Limit: limit, level: float64(limit.Max), offered: float64(limit.Max)}
}

func (a *account) advance(now time.Duration) {
	whole := float64(a.Max)
	if a.Refill == Bucket {
		gained := whole * float64(now-a.now) / float64(a.Window)
		a.offered += gained
		a.level = min(a.level+gained, whole)
	} else if turns := int64(now/a.Window) - int64(a.now/a.Window); turns > 0 {
		a.offered += whole * float64(turns)
		if a.Refill == Fixed {
			a.level = whole
		}
	}
	for len(a.recent) > 0 && a.recent[0].at+a.Window <= now {
		a.level += a.recent[0].units
		a.recent = a.recent[1:]
	}
	a.now = now
}

func (a *account) covers(units int64) bool { return a.level+1e-6 >= float64(units) }

func (a *account) charge(units int64) {
	a.charged += float64(units)
	a.level -= float64(units)
	if a.Refill == Sliding {
		a.recent = append(a.recent, charge{a.now, float64(units)})
	} else {
		a.level = min(a.level, float64(a.Max))
	}
}

func (a *account) resize(factor float64) {
	old := a.Max
	a.Max = int64(float64(old) * factor)
	if a.Refill == Bucket {
		a.level = min(a.level, float64(a.Max))
	} else {
		a.level += float64(a.Max - old)
	}
}

func (a *account) timeToCover(units int64) time.Duration {
	missing := float64(units) - a.level
	switch a.Refill {
	case Bucket:
		return time.Duration(missing / float64(a.Max) * float64(a.Window))
	case Fixed:
		return a.Window - a.now%a.Window
	default:
		for _, c := range a.recent {
			if missing -= c.units; missing <= 0 {
				return c.at + a.Window - a.now
			}
		}
		return a.Window
	}
}

// timeToReset is the time until the limit is whole or, for a sliding window,
// until its oldest charge comes back.
func (a *account) timeToReset() time.Duration {
	if a.Refill == Sliding && len(a.recent) > 0 {
		return a.recent[0].at + a.Window - a.now
	}
	return a.timeToCover(a.Max)
}
