package sim

import (
	"cmp"
	"math"
	"time"

	"golang.org/x/time/rate"

	"github.com/llmsched/llmsched/internal/lab/sim/provider"
	"github.com/llmsched/llmsched/quota"
)

// backoff has the defaults of the OpenAI and Anthropic SDKs: two retries, after
// Retry-After if that is under a minute, or else after 0.5 s and 1 s less jitter.
type backoff struct{ *Sim }

func (b backoff) submit(j *job) {
	b.send(j, func() {
		if !b.conclude(j, j.RateLimited <= 2) {
			return
		}
		delay := j.reply.RetryAfter
		if delay <= 0 || delay >= time.Minute {
			delay = time.Duration(float64(250*time.Millisecond<<j.RateLimited) * (1 - b.random.Float64()/4))
		}
		if b.Now()+delay > j.deadline {
			b.finish(j, Rejected)
			return
		}
		b.After(delay, func() { b.submit(j) })
	})
}

// gate is a baseline's rule for the job at the head of a queue.
type gate interface {
	// lane returns the job's queue, 0 or 1. Queue 0 is served first.
	lane(*job) int
	// pass takes what the job needs and returns 0, or says how long to wait.
	pass(*job) time.Duration
	replied(*job)
}

// queues keeps first-in, first-out queues behind a gate for each route. A 429
// stops a route for its retry time, or for a second.
type queues struct {
	*Sim
	newGate func(*Sim) gate
	routes  map[string]*queue
}

type queue struct {
	*Sim
	gate        gate
	lanes       [2][]*job
	pausedUntil time.Duration
	wakeAt      time.Duration
}

func newQueues(s *Sim, newGate func(*Sim) gate) *queues {
	return &queues{s, newGate, map[string]*queue{}}
}

func (qs *queues) submit(j *job) {
	q := qs.routes[qs.route(j.Model)]
	if q == nil {
		q = &queue{Sim: qs.Sim, gate: qs.newGate(qs.Sim)}
		qs.routes[qs.route(j.Model)] = q
	}
	q.push(j)
}

func (q *queue) push(j *job) {
	lane := q.gate.lane(j)
	q.lanes[lane] = append(q.lanes[lane], j)
	q.serve()
}

func (q *queue) serve() {
	for lane := range q.lanes {
		for len(q.lanes[lane]) > 0 {
			j := q.lanes[lane][0]
			wait := max(q.pausedUntil-q.Now(), 0)
			if wait == 0 && q.Now() <= j.deadline {
				wait = q.gate.pass(j)
			}
			if wait > 0 && q.Now()+wait <= j.deadline {
				q.wakeAfter(wait)
				return
			}
			q.lanes[lane][0], q.lanes[lane] = nil, q.lanes[lane][1:]
			switch {
			case wait == forever:
				q.giveUp(j, TooLarge)
			case wait > 0 || q.Now() > j.deadline:
				q.giveUp(j, Expired)
			default:
				q.send(j, func() { q.replied(j) })
			}
		}
	}
}

func (q *queue) wakeAfter(d time.Duration) {
	if at := q.Now() + d; q.wakeAt <= q.Now() || at < q.wakeAt {
		q.wakeAt = at
		q.After(d, q.serve)
	}
}

func (q *queue) replied(j *job) {
	q.gate.replied(j)
	if !j.reply.Accepted && !j.reply.TooLarge {
		q.pausedUntil = max(q.pausedUntil, q.Now()+cmp.Or(j.reply.RetryAfter, time.Second))
	}
	if q.conclude(j, j.Batch) {
		q.push(j)
		return
	}
	q.serve()
}

// rateGate has a limiter for each published limit, divided among the replicas.
// It knows how the provider counts output: it takes the output limit where that
// is never refunded, and otherwise real output once the call has ended.
type rateGate struct {
	*Sim
	units    []provider.Unit
	limiters []*rate.Limiter
}

func newRateGate(s *Sim) gate {
	g := &rateGate{Sim: s}
	for _, limit := range s.cfg.Provider.Limits {
		if !limit.Hidden {
			share := float64(limit.Max) / float64(s.cfg.Replicas)
			perSecond := share / cmp.Or(limit.Window, time.Minute).Seconds()
			g.units = append(g.units, limit.Unit)
			g.limiters = append(g.limiters, rate.NewLimiter(rate.Limit(perSecond), int(math.Ceil(share))))
		}
	}
	return g
}

func (*rateGate) lane(*job) int { return 0 }

// output returns what is taken for a job's output before and after it runs.
func (g *rateGate) output(j *job) (before, after int64) {
	switch g.cfg.Provider.Charging {
	case provider.OutputLimit:
		return j.MaxOutput, 0
	case provider.RealOutput:
		before = min(j.MaxOutput, j.Output)
	case provider.OutputAtEnd, provider.OutputLimitRefunded:
	}
	return before, j.Output - before
}

func (g *rateGate) pass(j *job) (wait time.Duration) {
	now := g.loop.Now()
	output, _ := g.output(j)
	for i, limiter := range g.limiters {
		need := g.units[i].Count(j.Estimate, output)
		if need > int64(limiter.Burst()) {
			return forever
		}
		missing := float64(need) - limiter.TokensAt(now)
		wait = max(wait, time.Duration(min(missing/float64(limiter.Limit())*1e9, float64(forever/2))))
	}
	if wait == 0 {
		for i, limiter := range g.limiters {
			limiter.ReserveN(now, int(g.units[i].Count(j.Estimate, output)))
		}
	}
	return wait
}

func (g *rateGate) replied(j *job) {
	_, output := g.output(j)
	for i, limiter := range g.limiters {
		if j.reply.Accepted && g.units[i] != provider.Requests {
			limiter.ReserveN(g.loop.Now(), int(g.units[i].Count(max(j.Input-j.Estimate, 0), output)))
		}
	}
}

// headerGate believes the last header to arrive until its reset. It serves
// interactive calls first, and keeps the same reserve as the scheduler.
type headerGate struct {
	*Sim
	limits []quota.Limit
	heard  time.Duration
}

func newHeaderGate(s *Sim) gate { return &headerGate{Sim: s} }

func (*headerGate) lane(j *job) int {
	if j.Batch {
		return 1
	}
	return 0
}

func (g *headerGate) pass(j *job) (wait time.Duration) {
	for _, limit := range g.limits {
		need := [...]int64{
			quota.Requests: 1, quota.Tokens: j.Estimate + j.MaxOutput,
			quota.InputTokens: j.Estimate, quota.OutputTokens: j.MaxOutput,
		}[limit.Unit]
		if j.Batch {
			need += int64(max(cmp.Or(g.cfg.Reserve, 0.2), 0) * float64(limit.Limit))
		}
		if limit.Remaining < need {
			wait = max(wait, g.heard+limit.Reset-g.Now())
		}
	}
	return wait
}

func (g *headerGate) replied(j *job) {
	g.limits, g.heard = quota.Parse(g.headerOf(j), g.loop.Now()).Limits, g.Now()
}
