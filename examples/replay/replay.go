package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/llmsched/llmsched/examples/internal/compare"
	"github.com/llmsched/llmsched/internal/lab/sim"
	"github.com/llmsched/llmsched/internal/lab/sim/provider"
	"github.com/llmsched/llmsched/internal/lab/trace"
	"github.com/llmsched/llmsched/scheduler"
)

const importer = "(import)"

// replay is one set of calls and, once simulated, what became of them.
type replay struct {
	options
	calls  []sim.Call
	quotas int // that the calls draw on, each with the whole of the limits
	notes  []string

	fifo, scheduled pass
	rows            []compare.Row
}

// pass is the calls' fate under one policy.
type pass struct {
	calls               []compare.Call // in step with replay.calls
	tenants, priorities compare.Run
	took                time.Duration
	tooLarge, queueFull int
}

func newReplay(o options, t trace.Trace) (*replay, error) {
	r := &replay{options: o, notes: t.Notes, calls: make([]sim.Call, 0, o.imported+len(t.Calls))}
	for i := range o.imported {
		like := t.Calls[i%len(t.Calls)]
		r.calls = append(r.calls, sim.Call{Tenant: importer, Model: like.Model, Batch: true, Input: like.Input, Output: like.Output})
	}
	for _, c := range t.Calls {
		r.calls = append(r.calls, sim.Call{
			At: c.At, Tenant: compare.TenantKey(c.Tenant), Model: c.Model, Input: c.Input, Output: c.Output,
			Batch: c.Priority == trace.Batch || c.Priority == trace.Unstated && !o.interactive,
		})
	}
	if err := r.resolveNames(); err != nil {
		return nil, err
	}

	tokens := map[string]int64{} // by quota
	var largest int64
	for _, c := range t.Calls {
		if o.sharedQuota {
			c.Model = ""
		}
		tokens[c.Model] += c.Input + c.Output
		largest = max(largest, c.Input+c.Output)
	}
	r.quotas = len(tokens)
	if r.limits == (limits{}) {
		mean := float64(slices.Max(slices.Collect(maps.Values(tokens)))) / max(t.Duration().Minutes(), 1)
		r.limits.Tokens = roundUp(max(mean, 2*float64(largest), 1000))
		r.notes = append(r.notes, "No limit was given, so it is fitted to the file's mean use; set yours with -tpm or -rpm.")
	}
	return r, nil
}

// roundUp keeps two digits.
func roundUp(n float64) int64 {
	unit := math.Pow(10, math.Floor(math.Log10(n))-1)
	return int64(math.Ceil(n/unit) * unit)
}

func (r *replay) simulate(ctx context.Context, log io.Writer) (err error) {
	if r.fifo, err = r.run(ctx, sim.FIFO, compare.NewProgress(log, "FIFO", len(r.calls))); err != nil {
		return err
	}
	if r.scheduled, err = r.run(ctx, sim.Scheduler, compare.NewProgress(log, "llmsched", len(r.calls))); err != nil {
		return err
	}
	r.rows = compare.Rows(r.fifo.tenants, r.scheduled.tenants)
	if n := r.scheduled.tooLarge; n > 0 {
		r.notes = append(r.notes, fmt.Sprintf("Calls refused as larger than a whole minute's limit: %s.", compare.Count(n)))
	}
	if n := r.scheduled.queueFull; n > 0 {
		r.notes = append(r.notes, fmt.Sprintf("Calls that llmsched refused because their tenant's queue was full: %s; see -max-queued. FIFO has no bound.", compare.Count(n)))
	}
	return nil
}

func (r *replay) run(ctx context.Context, policy sim.Policy, progress *compare.Progress) (pass, error) {
	p := pass{calls: make([]compare.Call, len(r.calls)), tenants: compare.Run{}, priorities: compare.Run{}}
	err := sim.Replay(ctx, sim.Config{
		Policy:          policy,
		Provider:        r.limits.provider(),
		SharedQuota:     r.sharedQuota,
		Reserve:         cmp.Or(r.reserve, scheduler.NoReserve),
		Weights:         r.weights,
		MaxQueued:       r.maxQueued,
		BatchWait:       r.batchWait,
		InteractiveWait: r.interactiveWait,
		Prices:          r.prices,
		FallbackPrice:   r.price,
		OnResult:        p.add,
		OnProgress:      func(ended, _ int) { progress.Show(ended) },
	}, r.calls)
	if err == nil {
		progress.Finish(len(r.calls))
	}
	return p, err
}

func (l limits) provider() provider.Config {
	var cfg provider.Config
	for _, limit := range []provider.Limit{
		{Unit: provider.Requests, Max: l.Requests},
		{Unit: provider.Tokens, Max: l.Tokens},
		{Unit: provider.InputTokens, Max: l.InputTokens},
		{Unit: provider.OutputTokens, Max: l.OutputTokens},
	} {
		if limit.Max > 0 {
			cfg.Limits = append(cfg.Limits, limit)
		}
	}
	if l.InputTokens+l.OutputTokens > 0 {
		cfg.Dialect = provider.Anthropic // the one with headers for these
	}
	return cfg
}

func (p *pass) add(result sim.Result) {
	c := compare.Call{Tenant: result.Tenant, Outcome: compare.Refused, Wait: result.Wait, Cost: result.Cost, RateLimited: result.RateLimited}
	switch result.Outcome {
	case sim.Served:
		c.Outcome, c.Tokens = compare.Served, result.Input+result.Output
	case sim.Expired:
		// An interactive call that cannot start in time is told so, often at once.
		if result.Batch {
			c.Outcome = compare.Expired
		}
	case sim.TooLarge:
		p.tooLarge++
	case sim.QueueFull:
		p.queueFull++
	case sim.Rejected, sim.Refused:
	}
	p.calls[result.Index] = c
	p.tenants.Add(c)
	if result.Batch {
		p.priorities.Of("batch").Add(c)
	} else {
		p.priorities.Of("interactive").Add(c)
	}
	p.took = max(p.took, result.End)
}
