package admission

import (
	"context"

	"github.com/llmsched/llmsched/internal/idle"
	"github.com/llmsched/llmsched/internal/timeline"
)

// Hold is what an admitted call has taken from its tenant's limits. Only the first call
// of Settle or Cancel has any effect, and the zero Hold does nothing. A Hold is safe
// for concurrent use. If you copy it, use only one of the copies.
//
// With a Store, the methods wait for it even if their context is cancelled. If it
// fails, they return an error that matches [ErrStore], and the Limiter repeats the
// update later: see [Limiter.Flush].
type Hold struct {
	limiter  *Limiter
	shard    *idle.Shard[*tenant]
	tenant   *tenant
	name     string
	serial   uint64 // of the claim in the Store
	taken    charge
	doubtful bool   // the Store did not answer the claim
	ended    Ending // guarded by shard
}

// Settle frees the slot and replaces the estimate with the tokens really used.
// A negative count is an error, and leaves the Hold open.
func (h *Hold) Settle(ctx context.Context, tokens int64) error {
	if tokens < 0 {
		return negative("tokens", tokens)
	}
	return h.end(ctx, Settled, min(tokens, maxTokens))
}

// Cancel frees the slot and refunds the request and the tokens of a call that was never
// sent.
func (h *Hold) Cancel(ctx context.Context) error { return h.end(ctx, Cancelled, 0) }

// Expire frees the slot of a call that has run out of time, and leaves the
// estimate charged. A later Settle or Cancel still corrects it.
func (h *Hold) Expire(ctx context.Context) error { return h.end(ctx, Expired, 0) }

func (h *Hold) end(ctx context.Context, how Ending, tokens int64) error {
	l := h.limiter
	if l == nil {
		return nil
	}
	h.shard.Lock()
	changed := h.endLocked(how, tokens)
	h.shard.Unlock()
	if !changed || l.shared == nil {
		return nil
	}
	return l.shared.release(ctx, Release{ID: l.shared.id(h.serial), Tenant: h.name, Ending: how, Tokens: tokens, Doubtful: h.doubtful})
}

func (h *Hold) endLocked(how Ending, tokens int64) (changed bool) {
	before := h.ended
	if before == Settled || before == Cancelled || before == how {
		return false
	}
	h.ended = how
	now := h.limiter.clock.Now()
	if before == Expired {
		h.rejoinLocked(now)
	} else {
		h.tenant.inFlight--
	}
	if how != Expired {
		h.tenant.correct(h.taken, how, tokens, now)
	}
	return true
}

// rejoinLocked finds the tenant of an expired hold, which may have been
// forgotten since.
func (h *Hold) rejoinLocked(now timeline.Instant) {
	current := h.shard.Get(h.name)
	switch {
	case current == nil:
		rememberLocked(h.shard, h.name, h.tenant, now)
	case current != h.tenant:
		// The tenant was idle in between, so the estimate has drained and no
		// refund is due; use beyond it needs a rate at which to drain.
		h.taken.requestEra, h.taken.tokenEra = current.requestEra-1, current.tokenEra-1
		if current.tokens.rate == 0 {
			current.tokens.rate = h.tenant.tokens.rate
		}
		h.tenant = current
	}
}
