package tenant

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/breaker"
	"github.com/llmsched/llmsched/internal/byref"
	"github.com/llmsched/llmsched/internal/failure"
	"github.com/llmsched/llmsched/internal/idle"
	"github.com/llmsched/llmsched/internal/peruser"
	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/spendcap"
)

// storeLeaseSlack keeps a store from ending a lease that this process, which
// times the permit itself, is about to end.
const storeLeaseSlack = 5 * time.Second

// These are the three packages' Admit methods, with a Ref that spares each its lookup.
var (
	admitToBreaker = byref.Method[func(*breaker.Tenants, *idle.Ref[breaker.Tenants], string) (breaker.Hold, error)]()
	admitToLimiter = byref.Method[func(*admission.Limiter, context.Context, *idle.Ref[admission.Limiter], admission.Call) (admission.Hold, error)]()
	admitToLedger  = byref.Method[func(*spendcap.Ledger, context.Context, *idle.Ref[spendcap.Ledger], spendcap.Call) (spendcap.Hold, error)]()
)

// Claim is what an attempt asks of its tenant.
type Claim struct {
	Model, Route string
	Estimate     spendcap.Usage
	Bill         *spendcap.Bill
	Targets      []spendcap.Target
	Tags         map[string]string
	User         string
	// Budgets are the call's own, and private.
	Budgets []spendcap.Budget
	// Aside is its place in a line, if it has had one.
	Aside  *Aside
	OwnKey bool
	Batch  bool
	// Retry marks a further attempt of a call that has been counted.
	Retry bool
	// Wait is how long the call may yet wait once it is admitted.
	Wait time.Duration
}

// storeLease returns how long a store is to keep what the claim takes, or 0 if there is none.
func (t *Tenant) storeLease(c *Claim, plan *Plan) time.Duration {
	if !t.shard.table.HasStore() {
		return 0
	}
	return min(plan.Lease(), indefinitely) + min(max(c.Wait, 0), indefinitely) + storeLeaseSlack
}

// limiterCall returns the claim as the tenant's rate limits see it.
func (t *Tenant) limiterCall(c *Claim, plan *Plan) admission.Call {
	return admission.Call{
		Tenant: peruser.Key(t.name, ""), Limits: plan.Limits, Tokens: c.Estimate.Input + c.Estimate.Output,
		Retry: c.Retry, Lease: t.storeLease(c, plan),
	}
}

// fillLedgerCall sets an empty call to the claim as the ledger sees it.
func (t *Tenant) fillLedgerCall(call *spendcap.Call, c *Claim, plan *Plan) {
	terms := plan.Terms()
	call.Tenant, call.User, call.Model, call.Route = t.name, c.User, c.Model, c.Route
	call.Batch, call.Tags, call.Lease = c.Batch, c.Tags, t.storeLease(c, plan)
	call.Estimate, call.Bill, call.Targets = c.Estimate, c.Bill, c.Targets
	call.Budgets, call.Markup, call.Free = plan.Budgets, terms.Markup, c.OwnKey && terms.OwnKeyFree
	if call.Free {
		call.Budgets = nil
	} else if len(c.Budgets) > 0 {
		call.Budgets = slices.Concat(plan.Budgets, c.Budgets)
	}
}

// Check refuses work that the tenant cannot pay for, or that is larger than its
// rate limit. It takes nothing.
func (t *Tenant) Check(ctx context.Context, c *Claim) error {
	tb := t.shard.table
	plan := t.Plan()
	ceilings, money := t.limiterCall(c, plan), spendcap.Call{}
	t.fillLedgerCall(&money, c, plan)
	err := t.named(tb.ceilings.Check(ceilings), "")
	if own, limited := t.userCall(c, ceilings); limited && err == nil {
		err = t.named(tb.ceilings.Check(own), c.User)
	}
	if err == nil && (len(money.Budgets) > 0 || money.Tags != nil || c.User != "") {
		err = tb.Ledger.Check(ctx, money)
	}
	if err != nil {
		return explain(err)
	}
	return nil
}

// Hold is what an attempt has of its tenant's breaker, rate limits and budgets. The
// zero Hold has nothing. Calls of its methods must not overlap.
type Hold struct {
	tenant   *Tenant
	breaker  breaker.Hold
	ceilings ceilingHolds
	money    spendcap.Hold
}

// Admit fills an empty Hold, or returns an error and leaves it empty. With
// Config.Force, a *Refusal comes with a Hold that counts the money all the same.
// Admit waits for the stores, but no longer than ctx lasts.
func (t *Tenant) Admit(ctx context.Context, c *Claim, h *Hold) error {
	var generation uint64
	var err error
	if c.Batch {
		if generation, err = t.beginCheck(c); err != nil && !t.shard.table.cfg.Force {
			return err
		}
	}
	// If the Hold is empty, return that error and not the earlier one, or shadow mode would
	// run the call unmetered.
	if refused := t.take(ctx, c, h); err == nil || h.tenant == nil {
		err = refused
	}
	t.reportBreaker(ctx)
	if err == nil {
		return nil
	}
	err = explain(err)
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		refusal.generation, refusal.scope = generation, c.scopeOf(refusal)
	}
	return err
}

// take asks the rate limits before the budgets, so that a flood which they refuse
// never holds money. It returns the first refusal.
func (t *Tenant) take(ctx context.Context, c *Claim, h *Hold) (refused error) {
	tb := t.shard.table
	force := tb.cfg.Force
	plan := t.Plan()
	ceilings, money := t.limiterCall(c, plan), spendcap.Call{}
	t.fillLedgerCall(&money, c, plan)
	var err error
	if h.breaker, refused = admitToBreaker(tb.breakers, &t.circuit, t.name); refused != nil && !force {
		return refused
	}
	if err = t.takeCeilings(ctx, c, &ceilings, &h.ceilings); err != nil && !force {
		if h.ceilings.own != nil {
			tb.undo(ctx, &h.ceilings)
		}
		h.breaker.Cancel()
		return err
	}
	refused = cmp.Or(refused, err)
	if h.money, err = admitToLedger(tb.Ledger, ctx, &t.account, money); err == nil {
		h.tenant = t
		return refused
	}
	refused = cmp.Or(refused, err)
	tb.undo(ctx, &h.ceilings)
	if money.Force = force; force {
		if h.money, err = admitToLedger(tb.Ledger, ctx, &t.account, money); err == nil {
			h.tenant = t
			return refused
		}
		refused = err
	}
	h.breaker.Cancel()
	return refused
}

// Detach runs a step that ends a Hold without making its caller wait for a store.
// It returns a channel that is closed when the step is over, or nil if it is already.
func (tb *Table) Detach(step func()) <-chan struct{} {
	if !tb.HasStore() {
		step()
		return nil
	}
	done := make(chan struct{})
	tb.cfg.Tasks.Go(func() {
		defer close(done)
		step()
	})
	return done
}

func await(ctx context.Context, done <-chan struct{}) {
	if done != nil {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}

// Judge tells the tenant's breaker how the attempt ended, and counts its tokens.
func (t *Tenant) Judge(ctx context.Context, h *Hold, blame failure.Blame, tokens int64, now timeline.Instant) {
	switch blame {
	case failure.Success:
		h.breaker.Settle(breaker.Success)
	case failure.Tenant:
		h.breaker.Settle(breaker.Failure)
	default:
		h.breaker.Cancel()
	}
	t.reportBreaker(ctx)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.tokens.Add(now, tokens)
}

// Settle replaces the estimates with what was used. It returns only the ledger's
// error: a release that a store misses is repeated, and only money is at stake.
func (h *Hold) Settle(ctx context.Context, tokens int64, result *spendcap.Result) (spendcap.Money, error) {
	if h.tenant == nil {
		return 0, nil
	}
	defer h.tenant.freed(h.ceilings.own)
	h.tenant.shard.table.countCharge(+1)
	defer h.tenant.shard.table.countCharge(-1)
	// Two stores are told at the same time.
	if tb := h.tenant.shard.table; tb.cfg.Ceilings.Store != nil && tb.cfg.Ledger.Store != nil && !tb.cfg.Tasks.Inline() {
		var release sync.WaitGroup
		release.Go(func() { h.ceilings.end(ctx, admission.Settled, tokens) })
		defer release.Wait()
	} else {
		h.ceilings.end(ctx, admission.Settled, tokens)
	}
	return h.money.Settle(ctx, *result)
}

// Quote returns the provider's cost of a result, and whether it is an estimate.
func (h *Hold) Quote(result *spendcap.Result) (spendcap.Money, bool) { return h.money.Quote(*result) }

// Choose says which of the Claim's targets the attempt runs on.
func (h *Hold) Choose(target spendcap.Target) { h.money.Choose(target) }

// Expire frees the slot and charges the estimate, until Settle or Cancel replaces it.
// What a store misses, here and in Cancel, is reported and written later.
func (h *Hold) Expire(ctx context.Context) {
	if h.tenant != nil {
		h.tenant.shard.table.countCharge(+1)
		defer h.tenant.shard.table.countCharge(-1)
		h.ceilings.end(ctx, admission.Expired, 0)
		_ = h.money.Expire(ctx)
		h.tenant.freed(h.ceilings.own)
	}
}

// Cancel refunds everything.
func (h *Hold) Cancel(ctx context.Context) {
	if h.breaker.Cancel(); h.tenant != nil {
		h.ceilings.end(ctx, admission.Cancelled, 0)
		_ = h.money.Cancel(ctx)
		h.tenant.freed(h.ceilings.own)
	}
}

// Abandon is Cancel for a Hold whose call never started, and leaves it empty. It
// waits for the stores only if asked to, and then no longer than ctx lasts.
func (h *Hold) Abandon(ctx context.Context, wait bool) {
	if h.breaker.Cancel(); h.tenant == nil {
		return
	}
	taken := *h
	*h = Hold{}
	if done := taken.tenant.shard.table.Detach(func() { taken.Cancel(ctx) }); wait {
		await(ctx, done)
	}
}
