package soak

import (
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

// A tenant's number decides its character. The first few are regulars, who call
// all the time; each of the others calls once.
type tenant int

const (
	regulars = 32
	inFlight = 3
)

func tenantNamed(name string) tenant {
	id, _ := strconv.Atoi(name[1:])
	return tenant(id)
}

func (id tenant) name() string { return "t" + strconv.Itoa(int(id)) }

// capped tenants never use more than they reserve, so nothing excuses an overrun.
func (id tenant) capped() bool { return id&1 != 0 }

// dailyCap is one that even a tenant's only call may not fit.
func (id tenant) dailyCap() spendcap.Money {
	if id < regulars {
		return 40_000 * perToken
	}
	return 2000 * perToken
}

// sloppy tenants send bad requests, panic and outstay their timeouts. The others
// give their breakers no cause to open.
func (id tenant) sloppy() bool { return id&2 != 0 }

// limited tenants have rate limits.
func (id tenant) limited() bool { return id&4 != 0 }

// terms returns what the tenant pays for each unit of the provider's cost, and whether
// calls on its own key are free. Shadow mode lets calls run without their plan, so there
// the ledger could not tell which terms applied, and everyone has the default ones.
func (id tenant) terms(shadow bool) (markup int64, ownKeyFree bool) {
	if shadow {
		return 1, false
	}
	return 1 + int64(id>>3&1), id&16 != 0
}

// unbound tenants can be held back by nothing of their own.
func (id tenant) unbound() bool { return !id.capped() && !id.sloppy() && !id.limited() }

// plan differs at every load, except in what the ledger checks.
func (id tenant) plan(random *rand.Rand) scheduler.Plan {
	plan := scheduler.Plan{Weight: float64(random.IntN(4)), Timeout: 24 * time.Hour, MaxQueued: 5 + random.IntN(100)}
	if id.capped() {
		plan.Budgets = []spendcap.Budget{{Cap: id.dailyCap()}}
	}
	if id.sloppy() {
		plan.Timeout = time.Duration(1+random.IntN(1000)) * time.Millisecond
	}
	if id.limited() {
		plan.Limits = admission.Limits{
			InFlight: inFlight, RequestsPerMinute: 100 * random.Int64N(3), TokensPerMinute: 50_000 * random.Int64N(3),
			FixedWindow: random.IntN(2) == 0,
		}
		plan.UserLimits = admission.Limits{InFlight: random.Int64N(3), RequestsPerMinute: 30 * random.Int64N(3)}
	}
	return plan
}

// Each model has a route of its own, and only the steady one is never down.
const steady = "steady"

// pooled has a pool, whose members come and go.
const pooled = "pooled"

var (
	models  = [...]string{steady, "shaky", pooled}
	members = [...]scheduler.Member{{Route: "first"}, {Route: "second"}}
)

// quotas returns the most routes that a model's calls can be on.
func quotas(model string) int {
	if model == pooled || model == stalling {
		return len(members)
	}
	return 1
}

// A model's input costs perToken times its place in models, counted from 1, and
// its output twice that.
const perToken = 1000

func prices() spendcap.Prices {
	table := spendcap.Prices{}
	for i, model := range models {
		perMillion := spendcap.Money(i+1) * perToken * 1e6
		table[model] = spendcap.Price{Input: perMillion, Output: 2 * perMillion}
	}
	return table
}
