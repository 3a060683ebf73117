package soak

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

// runBudgets returns the budgets that a tenant's calls choose from. Only those of
// capped tenants ever run out.
func (id tenant) runBudgets() (budgets []spendcap.Budget) {
	limit := 1000 * spendcap.Dollar
	if id.capped() {
		limit = 5000 * perToken
	}
	for run := range 9 {
		budgets = append(budgets, spendcap.Budget{Cap: limit, Period: spendcap.Lifetime, Shared: fmt.Sprint("run", run), ForgetAfter: 60 * 24 * time.Hour})
	}
	return budgets
}

// adjustTwice repeats an adjustment that has an ID, which must count once.
func (w *world) adjustTwice(id tenant, random *rand.Rand) {
	if id.capped() {
		return
	}
	a := spendcap.Adjustment{Tenant: id.name(), Amount: spendcap.Cent, Budgets: []spendcap.Budget{}, ID: fmt.Sprint(random.Uint64())}
	w.ledger.bills[id].cost.Add(int64(a.Amount))
	for range 2 {
		if err := w.s.Adjust(w.t.Context(), a); err != nil && !errors.Is(err, spendcap.ErrStore) {
			w.ledger.faultf("Adjust: %v", err)
		}
	}
}

// reserve takes a durable reservation, and repeats its ending until the store has answered.
func (w *world) reserve(id tenant, random *rand.Rand) {
	if !w.remote {
		return
	}
	const estimate, cost = 200 * perToken, 100 * perToken
	r := spendcap.Reservation{ID: fmt.Sprint(random.Uint64()), Time: w.clock.Now(), Call: spendcap.Call{
		Tenant: id.name(), Model: steady, Budgets: id.plan(random).Budgets, Bill: spendcap.FixedCost(estimate),
	}}
	var result *spendcap.Result
	err := w.s.ReserveBudget(w.t.Context(), r)
	if _, refused := errors.AsType[*scheduler.Refusal](err); err != nil && !refused && !errors.Is(err, spendcap.ErrStore) {
		w.ledger.faultf("ReserveBudget: %v", err)
	}
	if err == nil && random.IntN(3) > 0 {
		result = &spendcap.Result{Bill: spendcap.FixedCost(cost)}
		w.ledger.bills[id].cost.Add(cost)
	}
	for {
		pause(random, 100*time.Millisecond)
		if err := w.s.SettleBudget(w.t.Context(), r, result); !errors.Is(err, spendcap.ErrStore) {
			if err != nil {
				w.ledger.faultf("SettleBudget: %v", err)
			}
			return
		}
	}
}
