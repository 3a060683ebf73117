package tenant

import (
	"cmp"
	"context"
	"errors"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/internal/idle"
	"github.com/llmsched/llmsched/internal/peruser"
	"github.com/llmsched/llmsched/spendcap"
)

// extras is what only tenants with users, or with a measure other than tokens, need.
type extras struct {
	turnCost mean
	// The tenant's lock guards these counts of the waiting calls that name a user.
	waiting idle.Map[string, [2]int32]
	named   [2]int32
}

func (t *Tenant) ensureExtras() *extras {
	if t.extras.Load() == nil {
		t.extras.CompareAndSwap(nil, new(extras))
	}
	return t.extras.Load()
}

func (t *Tenant) countUserLocked(w *Waiter, n int32) {
	user := w.call.User()
	if user == "" {
		return
	}
	x := t.ensureExtras()
	counts := x.waiting.Get(user)
	counts[w.priority()] += n
	x.named[w.priority()] += n
	if counts == [2]int32{} {
		x.waiting.Delete(user)
	} else {
		x.waiting.Put(user, counts, func([2]int32) bool { return false })
	}
}

// waitingOfUserLocked counts the waiting calls of w's user and priority.
func (t *Tenant) waitingOfUserLocked(w *Waiter) int {
	x, user, all := t.extras.Load(), w.call.User(), t.waiting[w.priority()]
	switch {
	case x == nil && user == "":
		return int(all)
	case x == nil:
		return 0
	case user == "":
		return int(all - x.named[w.priority()])
	}
	return int(x.waiting.Get(user)[w.priority()])
}

// ownHold is the part of a Hold for a call with a user's limits or budgets of its own.
type ownHold struct {
	ceilings admission.Hold
	user     string
	budgets  []spendcap.Budget
}

// ceilingHolds is what an attempt has of its tenant's and its user's rate limits.
type ceilingHolds struct {
	tenant admission.Hold
	own    *ownHold // nil for most calls
}

// end ignores errors: what a store misses is reported, and repeated or left to its lease.
func (h *ceilingHolds) end(ctx context.Context, how admission.Ending, tokens int64) {
	if endCeilings(ctx, &h.tenant, how, tokens); h.own != nil {
		endCeilings(ctx, &h.own.ceilings, how, tokens)
	}
}

func endCeilings(ctx context.Context, h *admission.Hold, how admission.Ending, tokens int64) {
	switch how {
	case admission.Settled:
		_ = h.Settle(ctx, tokens)
	case admission.Cancelled:
		_ = h.Cancel(ctx)
	case admission.Expired:
		_ = h.Expire(ctx)
	}
}

// userCall returns the call as its user's own limits see it, and false if there are none.
func (t *Tenant) userCall(c *Claim, call admission.Call) (admission.Call, bool) {
	if c.User == "" {
		return call, false
	}
	if call.Limits = t.Plan().Terms().UserLimits; call.Limits == (admission.Limits{}) {
		return call, false
	}
	call.Tenant = peruser.Key(t.name, c.User)
	return call, true
}

// named puts the tenant's and the user's names in a refusal, in place of their key.
func (t *Tenant) named(err error, user string) error {
	if no, ok := errors.AsType[*admission.Refusal](err); ok {
		no.Tenant, no.User = t.name, user
	}
	return err
}

// takeCeilings asks the user's limits first, so that a flood which they refuse takes
// nothing of the tenant's. After an error, h may hold the user's all the same.
func (t *Tenant) takeCeilings(ctx context.Context, c *Claim, call *admission.Call, h *ceilingHolds) (refused error) {
	tb := t.shard.table
	if own, limited := t.userCall(c, *call); limited || len(c.Budgets) > 0 {
		if h.own = (&ownHold{user: c.User, budgets: c.Budgets}); limited {
			h.own.ceilings, refused = tb.ceilings.Admit(ctx, own)
		}
		if refused = t.named(refused, c.User); refused != nil && !tb.cfg.Force {
			h.own = nil
			return refused
		}
	}
	var err error
	if h.tenant, err = admitToLimiter(tb.ceilings, ctx, &t.meters, *call); err != nil {
		refused = cmp.Or(refused, t.named(err, ""))
	}
	return refused
}

// undo refunds the rate limits of a call that a later step refused.
func (tb *Table) undo(ctx context.Context, h *ceilingHolds) {
	taken := *h
	*h = ceilingHolds{}
	await(ctx, tb.Detach(func() { taken.end(ctx, admission.Cancelled, 0) }))
}

// PreviewLimits says what would keep the smallest call of a tenant waiting.
func (tb *Table) PreviewLimits(ctx context.Context, name string, limits admission.Limits) (admission.Verdict, error) {
	return tb.ceilings.Preview(ctx, admission.Call{Tenant: peruser.Key(name, ""), Limits: limits, Tokens: 1})
}

// CheckUser refuses a call that its user's limits would now. It takes nothing. If the
// store cannot say, that has been reported and is left for Admit to decide.
func (t *Tenant) CheckUser(ctx context.Context, c *Claim) error {
	own, limited := t.userCall(c, t.limiterCall(c, t.Plan()))
	if !limited {
		return nil
	}
	verdict, _ := t.shard.table.ceilings.Preview(ctx, own)
	if verdict.Ceiling == 0 {
		return nil
	}
	limit := [...]int64{
		admission.Requests: own.Limits.RequestsPerMinute, admission.Tokens: own.Limits.TokensPerMinute, admission.InFlight: own.Limits.InFlight,
	}[min(verdict.Ceiling, admission.InFlight)]
	return explain(&admission.Refusal{
		Tenant: t.name, User: c.User, Ceiling: verdict.Ceiling, Limit: limit, RetryAfter: cmp.Or(verdict.RetryAfter, retryHint),
	})
}
