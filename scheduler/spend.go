package scheduler

import (
	"context"
	"iter"

	"github.com/llmsched/llmsched/spendcap"
)

// Spent returns what the tenant has been charged today. It leaves out the money
// reserved for calls that are still running.
func (s *Scheduler) Spent(ctx context.Context, tenant string) (spendcap.Money, error) {
	s.timer.Drain()
	return s.tenants.Ledger.Spent(ctx, tenant)
}

// Balances returns the balances of budgets that the tenant's calls name in
// Call.Budgets. For the budgets in its plan, use Tenant.
func (s *Scheduler) Balances(ctx context.Context, tenant string, budgets ...spendcap.Budget) ([]spendcap.Balance, error) {
	s.timer.Drain()
	return s.tenants.Ledger.Balances(ctx, tenant, privateCopy(budgets))
}

// Totals sums usage and cost by tenant, date, model or tag.
func (s *Scheduler) Totals(ctx context.Context, q spendcap.Query) ([]spendcap.Total, error) {
	s.timer.Drain()
	return s.tenants.Ledger.Totals(ctx, q)
}

// Records yields rows of the usage table, which needs Stores.Budgets. Without a
// store, records go only to Config.OnRecord.
func (s *Scheduler) Records(ctx context.Context, q spendcap.Query) iter.Seq2[spendcap.Record, error] {
	s.timer.Drain()
	return s.tenants.Ledger.Records(ctx, q)
}

// Adjust charges or credits a tenant by hand. If a.Budgets is nil, the amount counts in
// the budgets of the tenant's plan, shared ones included. To adjust a budget from
// Call.Budgets, list it with its Private field set.
func (s *Scheduler) Adjust(ctx context.Context, a spendcap.Adjustment) (err error) {
	if a.Budgets == nil && a.Tenant != "" {
		plan, err := s.Plan(ctx, a.Tenant)
		if err != nil {
			return err
		}
		a.Budgets = plan.Budgets
	}
	s.timer.CatchUp()
	err = s.tenants.Ledger.Adjust(ctx, a)
	// A credit to a shared budget can free any tenant.
	s.tenants.RetryOverBudget()
	return err
}

// SetPrices replaces Config.Prices at once. Calls that have started keep the old
// prices.
func (s *Scheduler) SetPrices(prices spendcap.Prices) error {
	if err := s.tenants.Ledger.SetPrices(prices); err != nil {
		return err
	}
	s.tenants.RetryOverBudget()
	return nil
}
