package sim

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

// mix is a seeded mix of calls, failures and an operator's acts, on the event loop.
type mix struct {
	loop
	t      *testing.T
	random *rand.Rand
	s      *scheduler.Scheduler
	queue  *scheduler.Queue[int]
	lines  []string
}

var mixPlans = map[string]scheduler.Plan{
	"plain":   {},
	"heavy":   {Weight: 3},
	"limited": {Limits: admission.Limits{RequestsPerMinute: 20, InFlight: 2}},
	"capped":  {Budgets: []spendcap.Budget{{Cap: 150 * spendcap.Cent}}},
	"hasty":   {Timeout: 2 * time.Second, MaxQueued: 5},
}

func (m *mix) notef(format string, args ...any) {
	m.lines = append(m.lines, fmt.Sprintf("%012d ", m.now)+fmt.Sprintf(format, args...))
}

// traceOf returns all that a scheduler reports in five minutes of the mix.
func traceOf(t *testing.T, cfg scheduler.Config, seed uint64) []string {
	m := &mix{t: t, random: rand.New(rand.NewPCG(seed, 0))}
	price := spendcap.Price{Input: 100 * spendcap.Dollar, Output: 100 * spendcap.Dollar}
	cfg.Clock, cfg.MaxInFlight, cfg.FallbackPrice = &m.loop, 4, &price
	cfg.Plan = func(_ context.Context, tenant string) (scheduler.Plan, error) { return mixPlans[tenant], nil }
	cfg.OnEvent = func(_ context.Context, e scheduler.Event) {
		m.notef("%v %s %s@%s %v #%d in=%d %v/%v retry=%v wait=%v cost=%v %v %v shadow=%v", e.Kind, e.Tenant, e.Model, e.Route,
			e.Priority, e.Attempt, e.Estimate.Input, e.Reason, e.WaitedFor(), e.RetryAfter, e.Wait, e.Cost, e.Class, e.Breaker, e.Shadow)
	}
	cfg.OnRecord = func(_ context.Context, r spendcap.Record) {
		m.notef("record %s %s %v %v provisional=%v", r.Tenant, r.Model, r.Cost, r.Outcome, r.Provisional)
	}
	var err error
	m.s, err = scheduler.New(cfg)
	require.NoError(t, err)
	m.queue = scheduler.NewQueue(m.s, scheduler.OnDrop(func(id int, err error) { m.notef("drop %d %v", id, err) }))

	for id := range 900 {
		// Each act has its own stream, so that one change of order shifts no other act.
		random := rand.New(rand.NewPCG(seed, uint64(id)+1))
		m.WakeAfter(time.Duration(m.random.Int64N(int64(5*time.Minute))), func() { m.act(id, random) })
	}
	for m.step(10 * time.Minute) {
		continue
	}
	require.NoError(t, m.s.Close(t.Context()))
	return m.lines
}

func (m *mix) act(id int, random *rand.Rand) {
	tenants := []string{"plain", "heavy", "limited", "capped", "hasty"}
	models := []string{"first", "second"}
	model := random.IntN(len(models))
	call := scheduler.Call{
		Tenant: tenants[random.IntN(len(tenants))], Model: models[model], Priority: scheduler.Priority(random.IntN(2)),
		Input: 100 + int64(id), MaxOutput: 100, MaxWait: time.Duration(random.IntN(20)) * time.Second,
	}
	if call.Priority == scheduler.Batch {
		call.MaxWait += time.Second
	}
	if random.IntN(3) == 0 {
		call.Fallbacks = []scheduler.Target{{Model: models[1-model]}}
	}
	switch act := random.IntN(100); {
	case act < 1:
		require.NoError(m.t, m.s.PauseTenant(call.Tenant))
		m.WakeAfter(5*time.Second, func() { m.s.ResumeTenant(call.Tenant) })
	case act < 2:
		m.notef("cancelled %d", m.s.CancelQueued(call.Tenant))
	case act < 20:
		call.Model, call.MaxWait = models[0], time.Minute
		m.notef("enqueue %d %v", id, m.queue.Enqueue(m.t.Context(), call, id))
		m.WakeAfter(time.Duration(random.Int64N(int64(20*time.Second))), func() { m.poll(random) })
	default:
		m.s.AcquireFunc(m.t.Context(), call, func(p *scheduler.Permit, err error) {
			if m.notef("ready %d %v", id, err); err == nil {
				m.send(p, random)
			}
		})
	}
}

func (m *mix) poll(random *rand.Rand) {
	if id, p, err := m.queue.TryNext(m.t.Context()); err == nil {
		m.notef("next %d", id)
		m.send(p, random)
	} else {
		require.ErrorIs(m.t, err, scheduler.ErrNoJob)
	}
}

func (m *mix) send(p *scheduler.Permit, random *rand.Rand) {
	m.WakeAfter(time.Duration(random.Int64N(int64(4*time.Second))), func() {
		var err error
		switch luck := random.IntN(200); {
		case luck < 6:
			p.Cancel()
		case luck < 10:
			p.Observe(http.StatusTooManyRequests, http.Header{"Retry-After": {strconv.Itoa(1 + random.IntN(8))}})
		case luck < 11:
			err = &scheduler.Failure{Status: http.StatusPaymentRequired}
		case luck < 30:
			err = &scheduler.Failure{Status: http.StatusServiceUnavailable}
		case luck < 90 && p.Tenant() == "hasty":
			err = errors.New("odd")
		default:
			p.Observe(http.StatusOK, nil)
			p.Report(spendcap.Usage{Input: 100, Output: random.Int64N(200)})
		}
		require.NoError(m.t, p.Done(err))
	})
}

func TestSeededMixRepeatsEventForEvent(t *testing.T) {
	for _, cfg := range []scheduler.Config{{}, {Shadow: true}} {
		for seed := range uint64(4) {
			lines := traceOf(t, cfg, seed)
			require.Greater(t, len(lines), 3000)
			require.Equal(t, lines, traceOf(t, cfg, seed), "seed %d", seed)
		}
	}
}
