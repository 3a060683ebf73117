package spendcap

import (
	"errors"
	"fmt"
	"slices"
)

// Ability is something that a Store may lack. What needs one then fails with an
// error that names it and matches errors.ErrUnsupported, even with Config.FailOpen.
type Ability string

// The abilities. Package storetest checks those that a store claims.
const (
	// LifetimeAbility keeps lifetime accounts, a third namespace, whose amounts have no
	// date. A call counts in each of its Record.Lifetimes, and Span.Lifetime reads one.
	// An account is kept while it has a hold and for ForgetAfter beyond any step that
	// names it, even a refused Reserve; for ever if that is 0.
	LifetimeAbility Ability = "lifetime budgets"
	// OnceAbility heeds Entry.Once and sets Reply.Earlier.
	OnceAbility Ability = "adjustments with an ID"
	// FilterAbility keeps Record.User, Record.Lifetimes and Record.ProviderCost in the
	// usage table, and heeds Query.User, Query.Shared and Query.ID.
	FilterAbility Ability = "totals by user or budget"
)

// AbleStore is a Store that has abilities. A wrapper must pass Can on.
type AbleStore interface {
	Store
	Can(Ability) bool
}

// require returns nil if there is no Store, since a Ledger by itself can do everything.
func (r *remote) require(a Ability) error {
	if r == nil || r.able != nil && r.able.Can(a) {
		return nil
	}
	return fmt.Errorf("%w: it does not support %s (spendcap.AbleStore): %w", ErrStore, a, errors.ErrUnsupported)
}

func isLifetime(b Budget) bool { return b.Period == Lifetime }

func (r *remote) checkBudgets(budgets []Budget) error {
	if !slices.ContainsFunc(budgets, isLifetime) {
		return nil
	}
	return r.require(LifetimeAbility)
}
