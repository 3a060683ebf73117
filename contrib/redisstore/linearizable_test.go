package redisstore_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/contrib/redisstore"
	"github.com/llmsched/llmsched/internal/lab/testserver"
	"github.com/llmsched/llmsched/spendcap"
)

// history is what concurrent replicas asked and were told.
type history struct {
	start      time.Time
	mu         sync.Mutex
	operations []porcupine.Operation
}

func (h *history) note(input any, do func() any) any {
	called := time.Since(h.start)
	output := do()
	returned := time.Since(h.start)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.operations = append(h.operations, porcupine.Operation{Input: input, Output: output, Call: int64(called), Return: int64(returned)})
	return output
}

// move reserves an estimate or, if it ends a call, replaces that with the real amount.
type move struct {
	tenant         int
	ends           bool
	estimate, real int64
}

// checkHistory has six replicas make random calls, and requires that some
// order of the steps, consistent with their times, satisfies the model.
func checkHistory(t *testing.T, model porcupine.Model, granted func(any) bool, step func(*redisstore.Store, string, move) any) {
	addr, stopped := testserver.NewRedis(t).Addr(), clock.NewMock()
	h := &history{start: time.Now()}
	var replicas sync.WaitGroup
	for replica := range uint64(6) {
		store := open(t, redisstore.Config{Client: connect(t, addr)})
		store.SetClock(stopped)
		replicas.Go(func() {
			random := rand.New(rand.NewPCG(replica, 0))
			for i := range 80 {
				id, m := fmt.Sprint(replica, "-", i), move{tenant: random.IntN(2), estimate: 1 + random.Int64N(300)}
				if granted(h.note(m, func() any { return step(store, id, m) })) {
					m.ends, m.real = true, random.Int64N(8)
					h.note(m, func() any { return step(store, id, m) })
				}
			}
		})
	}
	replicas.Wait()
	require.Greater(t, len(h.operations), 6*80, "some calls ran")
	require.Less(t, len(h.operations), 2*6*80, "some calls were refused")
	require.Equal(t, porcupine.Ok, porcupine.CheckOperationsTimeout(model, h.operations, patience))

	firstEnd := slices.IndexFunc(h.operations, func(op porcupine.Operation) bool { return op.Input.(move).ends })
	h.operations = append(h.operations, h.operations[firstEnd])
	require.Equal(t, porcupine.Illegal, porcupine.CheckOperationsTimeout(model, h.operations, patience), "the check notices a step that counts twice")
}

func TestBudgetHistoryIsLinearizable(t *testing.T) {
	const ownCap, sharedCap = 600, 900
	type books [3]spendcap.Standing // two tenants and their organisation
	type answer struct {
		refused     bool
		own, shared spendcap.Standing
	}
	model := porcupine.Model{
		Init: func() any { return books{} },
		Step: func(state, input, output any) (bool, any) {
			b, m := state.(books), input.(move)
			own, shared, estimate := &b[m.tenant], &b[2], spendcap.Money(m.estimate)
			refused := !m.ends && (own.Spent+own.Held+estimate > ownCap || shared.Spent+shared.Held+estimate > sharedCap)
			for _, account := range []*spendcap.Standing{own, shared} {
				if m.ends {
					account.Held, account.Spent = account.Held-estimate, account.Spent+spendcap.Money(m.real)
				} else if !refused {
					account.Held += estimate
				}
			}
			return output == answer{refused, *own, *shared}, b
		},
	}
	today := spendcap.DateOf(time.Now())
	granted := func(output any) bool { return !output.(answer).refused }
	checkHistory(t, model, granted, func(store *redisstore.Store, id string, m move) any {
		e := spendcap.Entry{
			Record: spendcap.Record{ID: id, Date: today, Tenant: fmt.Sprint(m.tenant), Shared: []string{"org"}, Cost: spendcap.Money(m.estimate)},
			Lease:  time.Hour,
			Limits: []spendcap.Limit{
				{Span: spendcap.Span{From: today, To: today}, Cap: ownCap, Enforced: true},
				{Span: spendcap.Span{From: today, To: today, Shared: "org"}, Cap: sharedCap, Enforced: true},
			},
		}
		method := store.Stores().Budgets.Reserve
		if m.ends {
			method, e.Record.Cost = store.Stores().Budgets.Settle, spendcap.Money(m.real)
		}
		reply, err := method(t.Context(), e)
		if !assert.NoError(t, err) {
			return answer{refused: true}
		}
		return answer{reply.Refused, reply.Standings[0], reply.Standings[1]}
	})
}

func TestCeilingHistoryIsLinearizable(t *testing.T) {
	limits := admission.Limits{TokensPerMinute: 600, InFlight: 2}
	type counts [2]struct{ tokens, inFlight int64 }
	model := porcupine.Model{
		Init: func() any { return counts{} },
		Step: func(state, input, output any) (bool, any) {
			c, m := state.(counts), input.(move)
			var want admission.Verdict
			switch tenant := &c[m.tenant]; {
			case m.ends:
				tenant.tokens, tenant.inFlight = tenant.tokens+m.real-m.estimate, tenant.inFlight-1
			case tenant.tokens+m.estimate > 600:
				want = admission.Verdict{Ceiling: admission.Tokens, RetryAfter: time.Duration(tenant.tokens+m.estimate-600) * time.Second / 10}
			case tenant.inFlight == 2:
				want.Ceiling = admission.InFlight
			default:
				tenant.tokens, tenant.inFlight = tenant.tokens+m.estimate, tenant.inFlight+1
			}
			return output == want, c
		},
	}
	granted := func(output any) bool { return output == admission.Verdict{} }
	checkHistory(t, model, granted, func(store *redisstore.Store, id string, m move) any {
		ceilings, tenant := store.Stores().Ceilings, fmt.Sprint(m.tenant)
		if m.ends {
			assert.NoError(t, ceilings.Release(t.Context(), admission.Release{ID: id, Tenant: tenant, Ending: admission.Settled, Tokens: m.real}))
			return admission.Verdict{}
		}
		verdict, err := ceilings.Take(t.Context(), admission.Claim{ID: id, Call: admission.Call{Tenant: tenant, Limits: limits, Tokens: m.estimate}})
		assert.NoError(t, err)
		return verdict
	})
}
