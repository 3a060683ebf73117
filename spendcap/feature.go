package spendcap

import (
	"errors"
	"fmt"
	"slices"
)

// Feature is an optional part of the [Store] contract. An operation that needs a feature
// which the Store lacks fails, even with Config.FailOpen. Its error names the feature
// and matches errors.ErrUnsupported.
type Feature string

// The features. Package storetest checks those that a store claims.
const (
	// FeatureLifetime means that the store keeps [Lifetime] budgets. Their accounts are
	// separate from those of tenants and of other shared budgets, and their amounts have
	// no date. A call counts in each of its Record.Lifetimes, and a Span with Lifetime
	// set reads one. The store keeps such an account while it has a hold, and for
	// ForgetAfter after the last step that named it, even a refused Reserve. If
	// ForgetAfter is 0, it keeps the account for ever. A step that corrects a
	// provisional charge takes nothing out of an account that has been forgotten since.
	FeatureLifetime Feature = "lifetime budgets"
	// FeatureOnce means that the store remembers the ID of an Entry that has Once set,
	// and answers a repeat with Reply.Earlier. Adjustment.ID needs it.
	FeatureOnce Feature = "adjustments with an ID"
	// FeatureFilters means that the store keeps Record.User, Record.Lifetimes and
	// Record.ProviderCost, and filters by Query.User, Query.Shared and Query.ID.
	FeatureFilters Feature = "totals by user or budget"
)

// FeatureStore is a Store that says which features it has. A Store that wraps another
// must forward Supports, or it loses them all.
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
