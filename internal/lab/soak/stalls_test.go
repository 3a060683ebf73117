package soak

import (
	"context"
	"time"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

// stalling is a pool whose attempts often hang. It is apart from the models' routes,
// where a jump of the clock would stall attempts that the ledger takes for sound.
const stalling = "stalling"

var stallingPool = scheduler.Route{
	Members: []scheduler.Member{{Route: "slow"}, {Route: "slower"}}, StallTimeout: 100 * time.Millisecond,
}

// stall makes a call whose hung attempts are free if a later one answers, and
// otherwise cost their estimates.
func (w *world) stall(ctx context.Context, c *call) {
	if c.tenant.sloppy() || w.shadow {
		w.do(ctx, c)
		return
	}
	c.Route, c.Fallbacks = stalling, nil
	model, hung := modelNamed(c.Model), 0
	err := w.s.Do(ctx, c.Call, func(ctx context.Context, p *scheduler.Permit) error {
		if c.attempts.Add(1); c.random.IntN(3) == 0 {
			hung++
			<-ctx.Done()
			return ctx.Err()
		}
		used := spendcap.Usage{Input: c.Input, Output: 1}
		p.Report(used)
		w.ledger.charge(c, model, used)
		return nil
	})
	if c.attempts.Load() > 2 {
		w.ledger.faultf("a call went on after its second stall")
	}
	for ; err != nil && hung > 0; hung-- {
		w.ledger.chargeEstimate(c, model)
	}
	w.ledger.end(c, err)
}
