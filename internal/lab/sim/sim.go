// Package sim runs calls through the real scheduler, or through a baseline, in
// virtual time and against a simulated provider. A run uses one goroutine, and
// the same Config and calls always give the same results.
package sim

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/llmsched/llmsched/internal/lab/sim/provider"
	"github.com/llmsched/llmsched/spendcap"
)

const (
	forever = time.Duration(1 << 62)
	// A call reaches the provider after transit and up to half as much again, so
	// calls sent together can overtake each other. A 429 is back in rejectionTime more.
	transit       = 10 * time.Millisecond
	rejectionTime = 30 * time.Millisecond
)

// policy is one replica's way of deciding. It ends each job with Sim.finish.
type policy interface{ submit(*job) }

type job struct {
	Result
	deadline time.Duration
	reply    provider.Reply
}

func (j *job) request() provider.Request {
	return provider.Request{Input: j.Input, MaxOutput: j.MaxOutput, Output: j.Output}
}

func (j *job) usage() spendcap.Usage { return spendcap.Usage{Input: j.Input, Output: j.Output} }

// Sim is a simulation in progress.
type Sim struct {
	cfg       Config
	loop      loop
	random    *rand.Rand
	replicas  []policy
	providers map[string]*provider.Provider
	prices    map[string]spendcap.Price
	header    http.Header // reused for every reply
	err       error

	offered, finished int
	// Sent counts attempts, and RateLimited those that drew a 429.
	Sent, RateLimited int
}

// New returns a simulation at time 0.
func New(cfg Config) (*Sim, error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	if cfg.Latency == 0 && cfg.PerToken == 0 {
		cfg.Latency, cfg.PerToken = 500*time.Millisecond, 20*time.Millisecond
	}
	cfg.Replicas = max(cfg.Replicas, 1)
	cfg.InteractiveWait = min(cmp.Or(cfg.InteractiveWait, 2*time.Second), forever/4)
	cfg.BatchWait = min(cmp.Or(cfg.BatchWait, time.Hour), forever/4)
	s := &Sim{
		cfg:       cfg,
		random:    rand.New(rand.NewPCG(cfg.Seed, 1)),
		providers: map[string]*provider.Provider{},
		prices:    map[string]spendcap.Price{},
		header:    http.Header{},
	}
	for range cfg.Replicas {
		p, err := s.newPolicy()
		if err != nil {
			return nil, err
		}
		s.replicas = append(s.replicas, p)
	}
	return s, nil
}

func (s *Sim) newPolicy() (policy, error) {
	switch s.cfg.Policy {
	case Backoff:
		return backoff{s}, nil
	case FIFO:
		return newQueues(s, newRateGate), nil
	case LastHeader:
		return newQueues(s, newHeaderGate), nil
	default:
		return newScheduled(s)
	}
}

// Replay offers each call at its time and runs until all have ended. The calls
// must be in order of time.
func Replay(ctx context.Context, cfg Config, calls []Call) error {
	s, err := New(cfg)
	if err != nil {
		return err
	}
	s.OfferAll(calls)
	const batch = 1 << 14
	for steps := 1; s.finished < len(calls) && s.err == nil; steps++ {
		if !s.loop.step(forever) {
			return fmt.Errorf("sim: %d calls never ended", len(calls)-s.finished)
		}
		if steps%batch == 0 {
			s.fail(ctx.Err())
			s.progress(len(calls))
		}
	}
	s.progress(len(calls))
	return s.err
}

func (s *Sim) progress(total int) {
	if s.cfg.OnProgress != nil {
		s.cfg.OnProgress(s.finished, total)
	}
}

// Run simulates up to the given time from the start.
func (s *Sim) Run(until time.Duration) error {
	for s.err == nil && s.loop.step(until) {
		continue
	}
	return s.err
}

func (s *Sim) fail(err error) { s.err = cmp.Or(s.err, err) }

// Now returns the time from the start.
func (s *Sim) Now() time.Duration { return s.loop.now }

// After runs f once d has passed.
func (s *Sim) After(d time.Duration, f func()) { s.loop.WakeAfter(d, f) }

// OfferAll offers each call at its time. The calls must be in order of time.
func (s *Sim) OfferAll(calls []Call) {
	var next func()
	next = func() {
		for len(calls) > 0 && calls[0].At <= s.Now() {
			s.Offer(calls[0])
			calls = calls[1:]
		}
		if len(calls) > 0 {
			s.After(calls[0].At-s.Now(), next)
		}
	}
	s.After(0, next)
}

// Offer hands a call to its replica now, whatever its At.
func (s *Sim) Offer(call Call) {
	call.At = s.Now()
	call.Estimate = cmp.Or(call.Estimate, call.Input)
	call.MaxOutput = cmp.Or(call.MaxOutput, call.Output)
	j := &job{Result: Result{Call: call, Index: s.offered}, deadline: call.At + s.cfg.InteractiveWait}
	if call.Batch {
		j.deadline = call.At + s.cfg.BatchWait
	}
	s.offered++
	s.replicas[call.Replica%len(s.replicas)].submit(j)
}

// route names the quota that a model draws on.
func (s *Sim) route(model string) string {
	if s.cfg.SharedQuota {
		return "shared"
	}
	return model
}

// Provider returns the quota that a model draws on.
func (s *Sim) Provider(model string) *provider.Provider {
	p := s.providers[s.route(model)]
	if p == nil {
		p = provider.New(s.cfg.Provider)
		s.providers[s.route(model)] = p
	}
	return p
}

// send makes one attempt, and calls replied when it has ended.
func (s *Sim) send(j *job, replied func()) {
	j.Wait = s.Now() - j.At
	p := s.Provider(j.Model)
	s.After(transit+time.Duration(s.random.Int64N(int64(transit/2))), func() {
		s.Sent++
		p.Arrive(s.Now(), j.request(), &j.reply)
		if !j.reply.Accepted {
			if !j.reply.TooLarge {
				s.RateLimited++
				j.RateLimited++
			}
			s.After(rejectionTime, replied)
			return
		}
		took := float64(s.cfg.Latency) + float64(s.cfg.PerToken)*float64(j.Output)
		s.After(time.Duration(min(took*(0.8+0.4*s.random.Float64()), float64(24*time.Hour))), func() {
			p.Finish(s.Now(), j.request())
			replied()
		})
	})
}

// headerOf returns the headers of a job's reply, valid until the next call.
func (s *Sim) headerOf(j *job) http.Header {
	j.reply.WriteHeader(s.header, epoch)
	return s.header
}

// conclude ends a job by its reply, or reports that it is to be tried again.
func (s *Sim) conclude(j *job, mayRetry bool) (retry bool) {
	switch {
	case j.reply.Accepted:
		s.finish(j, Served)
	case j.reply.TooLarge:
		s.finish(j, TooLarge)
	case mayRetry && s.Now() < j.deadline:
		return true
	default:
		s.finish(j, Rejected)
	}
	return false
}

// giveUp ends a job that is not going to be sent.
func (s *Sim) giveUp(j *job, outcome Outcome) {
	j.Wait = min(s.Now(), j.deadline) - j.At
	s.finish(j, outcome)
}

func (s *Sim) finish(j *job, outcome Outcome) {
	j.Outcome, j.End = outcome, s.Now()
	if outcome == Expired {
		j.End = j.At + j.Wait
	}
	if outcome == Served {
		cost, err := s.price(j.Model).Cost(j.usage())
		j.Cost = cost
		s.fail(err)
	}
	s.finished++
	if s.cfg.OnResult != nil {
		s.cfg.OnResult(j.Result)
	}
}

func (s *Sim) price(model string) spendcap.Price {
	price, ok := s.prices[model]
	if !ok {
		price = s.cfg.FallbackPrice
		if name, ok := s.cfg.Prices.Match(model); ok {
			price = s.cfg.Prices[name]
		}
		s.prices[model] = price
	}
	return price
}
