package prom_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/contrib/prom"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

const dime = 10 * spendcap.Cent

func own(tenant string) string {
	return fmt.Sprintf(`enforced="true",period="day",shared="",tenant=%q`, tenant)
}

func (r *rig) used() samples { return r.scrape().named("budget_used_ratio") }

func TestQuietTenantNearItsCapShowsUntilTheCapRisesOrResets(t *testing.T) {
	var raised atomic.Bool
	plan := func(_ context.Context, tenant string) (scheduler.Plan, error) {
		switch {
		case tenant == "busy":
			return scheduler.Plan{}, nil
		case raised.Load():
			return scheduler.Plan{Budgets: []spendcap.Budget{{Cap: 4 * dime}}}, nil
		}
		return scheduler.Plan{Budgets: []spendcap.Budget{{Cap: dime}}}, nil
	}
	inBubble(t, prom.Config{Tenants: 1}, scheduler.Config{Plan: plan}, func(t *testing.T, r *rig) {
		r.run(1000, call("busy"))
		r.run(10, call("quiet"))
		time.Sleep(time.Hour)
		assert.Equal(t, samples{own("quiet"): 1}, r.used())
		assert.NotContains(t, r.scrape(), `tenant_spend_total{tenant="quiet"}`)

		raised.Store(true)
		require.NoError(t, r.Reload(t.Context(), "quiet"))
		assert.Equal(t, samples{own("quiet"): 0.25}, r.used())
		time.Sleep(24 * time.Hour)
		assert.Empty(t, r.used())
	})
}

func TestBudgetWithNoAlertIsFoundBySampling(t *testing.T) {
	cfg := scheduler.Config{Plan: capped(spendcap.Budget{Cap: dime, AlertAt: []float64{}})}
	inBubble(t, prom.Config{Tenants: 1}, cfg, func(t *testing.T, r *rig) {
		r.run(5, call("first"))
		r.run(9, call("second"))
		assert.Equal(t, samples{own("first"): 0.5, own("second"): 0.9}, r.used())
	})
}

func TestSharedAndAlikeBudgetsAreOneSeriesEach(t *testing.T) {
	cfg := scheduler.Config{Plan: capped(
		spendcap.Budget{Cap: 2 * dime}, spendcap.Budget{Cap: dime}, spendcap.Budget{Cap: dime, Shared: "org\xff", AlertOnly: true},
	)}
	inBubble(t, prom.Config{}, cfg, func(t *testing.T, r *rig) {
		r.run(1, call("a"))
		r.run(2, call("b"))
		assert.Equal(t, samples{
			own("a"): 0.1, own("b"): 0.2, `enforced="false",period="day",shared="\"org\\xff\"",tenant=""`: 0.3,
		}, r.used())
	})
}

type countingStore struct {
	spendcap.Store
	reads  atomic.Int32
	frozen atomic.Bool
}

func (s *countingStore) Standings(ctx context.Context, q spendcap.StandingQuery) ([]spendcap.Standing, error) {
	if s.reads.Add(1); s.frozen.Load() {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return s.Store.Standings(ctx, q)
}

func TestScrapeAsksTheStoreLittleAndOutlivesIt(t *testing.T) {
	store := &countingStore{Store: spendcap.NewMemoryStore(nil)}
	cfg := scheduler.Config{Plan: capped(spendcap.Budget{Cap: spendcap.Cent}), Stores: scheduler.Stores{Budgets: store}}
	inBubble(t, prom.Config{Tenants: 5}, cfg, func(t *testing.T, r *rig) {
		for i := range 300 {
			r.run(1, call(fmt.Sprint(i)))
		}
		store.reads.Store(0)
		healthy := r.used()
		assert.Positive(t, store.reads.Load())
		assert.LessOrEqual(t, store.reads.Load(), int32(2*5+4))
		assert.LessOrEqual(t, len(healthy), 2*5+1)
		assert.InDelta(t, 1, healthy[own("other")], 0)

		store.frozen.Store(true)
		start := time.Now()
		got := r.scrape()
		assert.LessOrEqual(t, time.Since(start), 2*time.Second)
		assert.Positive(t, got["budget_read_failures_total"])
		assert.Positive(t, got["store_failures_total"])
		assert.Len(t, got.named("budget_used_ratio"), 5+1, "the alerts hold")

		store.frozen.Store(false)
		time.Sleep(25 * time.Hour)
		assert.NotContains(t, r.used(), own("other"))
	})
}

func TestScrapesAloneDoNotKeepADeletedTenantsPlanFailing(t *testing.T) {
	var deleted atomic.Bool
	plan := func(context.Context, string) (scheduler.Plan, error) {
		if deleted.Load() {
			return scheduler.Plan{}, errors.New("no such tenant")
		}
		return scheduler.Plan{Budgets: []spendcap.Budget{{Cap: dime}}}, nil
	}
	inBubble(t, prom.Config{}, scheduler.Config{Plan: plan}, func(t *testing.T, r *rig) {
		r.run(1, call("labelled"))
		r.run(10, call("near its cap"))
		deleted.Store(true)
		for range 2 * 14 {
			time.Sleep(30 * time.Second)
			r.scrape()
		}
		r.expect(samples{"plan_failures_total": 2, "budget_read_failures_total": 0})
		assert.Equal(t, samples{own("near its cap"): 1}, r.used(), "the alert holds")

		r.run(1, call("labelled"))
		assert.InDelta(t, 0.2, r.used()[own("labelled")], 0, "a call ends the rest")
		time.Sleep(30 * time.Second)
		r.scrape()
		deleted.Store(false)
		time.Sleep(time.Hour)
		assert.Len(t, r.used(), 2, "and so does time")
	})
}

func TestBriefRefusalDoesNotEndTheAlertOfOther(t *testing.T) {
	cfg := scheduler.Config{Plan: capped(spendcap.Budget{Cap: spendcap.Dollar})}
	inBubble(t, prom.Config{Tenants: 1}, cfg, func(t *testing.T, r *rig) {
		r.run(100, call("full"))
		r.run(99, call("nearly"))
		require.Greater(t, r.used()[own("other")], 0.9)

		r.run(99, call("held"))
		last := call("held")
		last.Input = 500
		r.run(1, last)
		p, err := r.Acquire(t.Context(), last)
		require.NoError(t, err)
		_, err = r.Acquire(t.Context(), last)
		require.ErrorIs(t, err, scheduler.ErrBudgetExceeded)
		p.Cancel()

		time.Sleep(time.Hour)
		assert.InDelta(t, 0.995, r.used()[own("other")], 0)
	})
}
