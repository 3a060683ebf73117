package scheduler

import (
	"context"
	"fmt"
	"time"

	"github.com/llmsched/llmsched/internal/gate"
	"github.com/llmsched/llmsched/internal/rescue"
	"github.com/llmsched/llmsched/internal/tenant"
	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/spendcap"
)

// maxTurnCost is over two years in nanoseconds, and $70 million in Money.
const maxTurnCost = 1 << 56

// Turn describes an attempt that has ended. Config.TurnCost uses it to say how much of
// its tenant's share the attempt used.
type Turn struct {
	Tenant, User, Model, Route string
	// Usage is what was reported, or the estimate if nothing was.
	Usage spendcap.Usage
	// Cost is what the provider charges, with no markup. It is 0 for a model with no
	// price.
	Cost spendcap.Money
	// Duration is how long the attempt ran.
	Duration time.Duration
}

// turnEstimator returns what a route charges when it gives a turn. The user's function
// cannot run then, and has no duration to go by, so its recent answers stand in.
func (s *Scheduler) turnEstimator() func(gate.Tenant) int64 {
	if s.cfg.TurnCost == nil {
		return nil
	}
	return func(t gate.Tenant) int64 { return t.(*tenant.Tenant).ExpectedTurn() }
}

// turnSettler returns the step that settles an attempt's turn by the user's function,
// which must come before its hold ends. The step runs that function, and may come later.
func (a *attempt) turnSettler(result spendcap.Result) func(context.Context, timeline.Instant) {
	j := a.job
	spent, _ := a.hold.Quote(&result)
	turn := Turn{
		Tenant: j.tenant.Name(), User: j.User(), Model: a.model, Route: a.seat.Route().Name(),
		Usage: result.Usage, Cost: spent, Duration: result.Duration,
	}
	return func(ctx context.Context, now timeline.Instant) {
		var cost int64
		err := rescue.Call(func() error {
			if cost = j.s.cfg.TurnCost(turn); cost < 0 || cost > maxTurnCost {
				return fmt.Errorf("it returned %d, which is not between 0 and 2^56", cost)
			}
			return nil
		})
		if err != nil {
			cost = min(a.seat.Tokens(turn.Usage), maxTurnCost)
			a.emit(ctx, Event{Kind: EventTurnCostFailed, Err: fmt.Errorf("scheduler: Config.TurnCost: %w", err)})
		}
		j.tenant.CountTurn(cost)
		a.turn.Settle(cost)
		a.seat.SettleTurn(cost, now)
	}
}
