package spendcap

import (
	"errors"
	"fmt"
	"slices"
)

// Feature is something that a Store may lack. What needs one then fails with an
// error that names it and matches errors.ErrUnsupported, even with Config.FailOpen.
type Feature string

// The features. Package storetest checks those that a store claims.
const (
	// FeatureLifetime keeps lifetime accounts, a third namespace, whose amounts have no
	// date. A call counts in each of its Record.Lifetimes, and Span.Lifetime reads one.
	// An account is kept while it has a hold and for ForgetAfter beyond any step that
	// names it, even a refused Reserve; for ever if that is 0.
	FeatureLifetime Feature = "lifetime budgets"
	// FeatureOnce heeds Entry.Once and sets Reply.Earlier.
	FeatureOnce Feature = "adjustments with an ID"
	// FeatureFilters keeps Record.User, Record.Lifetimes and Record.ProviderCost in the
	// usage table, and heeds Query.User, Query.Shared and Query.ID.
	FeatureFilters Feature = "totals by user or budget"
)

// FeatureStore is a Store that says which features it has. A wrapper must pass Supports on.
type FeatureStore interface {
	Store
	Supports(Feature) bool
}

// require returns nil if there is no Store, since a Ledger by itself can do everything.
func (r *remote) require(a Feature) error {
	if r == nil || r.features != nil && r.features.Supports(a) {
		return nil
	}
	return fmt.Errorf("%w: it does not support %s (spendcap.FeatureStore): %w", ErrStore, a, errors.ErrUnsupported)
}

func isLifetime(b Budget) bool { return b.Period == Lifetime }

func (r *remote) checkBudgets(budgets []Budget) error {
	if !slices.ContainsFunc(budgets, isLifetime) {
		return nil
	}
	return r.require(FeatureLifetime)
}
