package spendcap

import (
	"context"
	"fmt"
	"time"

	"github.com/benbjohnson/clock"
)

const (
	fullDay             = 24 * time.Hour
	defaultRetention    = 62 * fullDay
	defaultStoreTimeout = 2 * time.Second
	defaultMaxBacklog   = 100_000
)

// Config configures a Ledger. The zero value works.
//
// Hooks run on the caller's goroutine with no lock held, so they may call any
// method but Flush. They can run concurrently and out of order.
type Config struct {
	// Clock is the system clock if nil.
	Clock clock.Clock
	// Location is the time zone of every period, UTC if nil. Ledgers that share a
	// Store must agree on it.
	Location *time.Location
	// Prices is copied. Names are matched as [Prices.Match] says.
	Prices Prices
	// FallbackPrice is for models that Prices lacks. If it is nil, a capped tenant's
	// call to one is refused, and an uncapped tenant's costs 0 and is marked Unpriced.
	FallbackPrice *Price
	// Retention is how long totals stay in memory, in whole days; 0 means 62. The
	// current week and month are always kept. It does not apply to a Store.
	Retention time.Duration

	// Store keeps budgets and records. If nil, budgets and totals live in this
	// Ledger's memory, and records go only to OnRecord.
	Store Store
	// StoreTimeout bounds each call of the Store in wall time; 0 means 2 s.
	StoreTimeout time.Duration
	// FailOpen admits calls, unchecked against spend, while the Store fails.
	// Otherwise they are refused with ErrStore.
	FailOpen bool
	// MaxBacklog is the most charges that may wait for a failing Store; 0 means 100,000.
	// As many cancellations may wait beside them.
	MaxBacklog int

	// OnAlert is called when spend passes a threshold in Budget.AlertAt, once a period
	// for each.
	OnAlert func(context.Context, Alert)
	// OnRecord is given each record. A provisional one may be followed by another
	// with the same ID, which replaces it.
	OnRecord func(context.Context, Record)
	// OnStoreError is called for each failure of the Store and each write that is lost.
	OnStoreError func(context.Context, error)
}

func (c *Config) validate() error {
	switch {
	case c.Retention < 0:
		return fmt.Errorf("spendcap: Config.Retention is negative: %v", c.Retention)
	case c.StoreTimeout < 0:
		return fmt.Errorf("spendcap: Config.StoreTimeout is negative: %v", c.StoreTimeout)
	case c.MaxBacklog < 0:
		return fmt.Errorf("spendcap: Config.MaxBacklog is negative: %d", c.MaxBacklog)
	case c.FallbackPrice != nil:
		if err := c.FallbackPrice.validate(); err != nil {
			return fmt.Errorf("spendcap: Config.FallbackPrice.%w", err)
		}
	}
	return nil
}

// wholeDays rounds a positive duration up.
func wholeDays(d time.Duration) Date {
	return Date((d-1)/fullDay + 1)
}
