package scheduler_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/breaker"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
	"github.com/llmsched/llmsched/throttle"
)

func poolOf(names ...string) scheduler.Route {
	var pool scheduler.Route
	for _, name := range names {
		pool.Members = append(pool.Members, scheduler.Member{Route: name})
	}
	return pool
}

// pooled puts model "m" on a pool whose members have this many slots each.
func pooled(slots int, names ...string) scheduler.Config {
	return scheduler.Config{MaxInFlight: slots, Reserve: scheduler.NoReserve, Routes: map[string]scheduler.Route{"m": poolOf(names...)}}
}

func on(route string, c scheduler.Call) scheduler.Call {
	c.Route = route
	return c
}

// served makes a call under Do, which fails where fail says, and returns the routes that it tried.
func (r *rig) served(c scheduler.Call, fail func(route string) error) (tried []string, _ error) {
	err := r.Do(r.t.Context(), c, func(_ context.Context, p *scheduler.Permit) error {
		tried = append(tried, p.Route())
		return fail(p.Route())
	})
	return tried, err
}

func healthy(string) error { return nil }

func (r *rig) route(name string) scheduler.RouteStatus {
	r.t.Helper()
	routes := r.Snapshot().Routes
	i := slices.IndexFunc(routes, func(s scheduler.RouteStatus) bool { return s.Name == name })
	require.GreaterOrEqual(r.t, i, 0, name)
	return routes[i]
}

func TestBadPoolIsAnErrorThatNamesIt(t *testing.T) {
	r := onMock(t, pooled(0, "a", "b"))
	limited := poolOf("x")
	limited.Limits = []throttle.Limit{{Max: 1}}
	for _, c := range []struct {
		name  string
		route scheduler.Route
		says  string
	}{
		{"p", poolOf("x", "p"), `Members[1], "p", is the pool itself`},
		{"p", poolOf("x", "x"), "listed twice"},
		{"p", poolOf("m"), "is a pool"},
		{"p", poolOf("a"), `member of pool "m" already`},
		{"a", poolOf("x"), `member of pool "m"`},
		{"p", poolOf(""), "Members[0] needs a Route"},
		{"p", scheduler.Route{Members: []scheduler.Member{}}, "at least one"},
		{"m", scheduler.Route{}, "at least one"},
		{"p", limited, "belong on a pool's members"},
		{"p", scheduler.Route{Members: make([]scheduler.Member, 65)}, "Members"},
		{"p", scheduler.Route{StallTimeout: -1}, "StallTimeout is negative"},
	} {
		err := r.SetRoute(c.name, c.route)
		require.ErrorContains(t, err, c.says)
		assert.ErrorContains(t, err, strconv.Quote(c.name))
	}
	assert.Len(t, r.Snapshot().Routes, 3, "a bad pool changes nothing")

	_, err := scheduler.New(scheduler.Config{Routes: map[string]scheduler.Route{"p": poolOf("q"), "q": poolOf("p")}})
	assert.ErrorContains(t, err, "pools do not nest")
}

func TestMemberIsChosenWhenTheTurnComes(t *testing.T) {
	inBubble(t, pooled(1, "a", "b"), func(t *testing.T, r *rig) {
		first, second := r.acquire(call("x")), r.acquire(call("x"))
		require.ElementsMatch(t, []string{"a", "b"}, []string{first.Route(), second.Route()})
		waiting := r.begin(t.Context(), batch("x"))
		assert.Equal(t, 1, r.route("m").QueuedBatch)
		assert.Equal(t, 2, r.route("m").Quota.InFlight)
		assert.Equal(t, []string{"a", "b"}, r.route("m").Members)
		assert.Equal(t, "m", r.route("b").Pool)

		require.NoError(t, second.Done(nil))
		assert.Equal(t, second.Route(), (<-waiting).permit.Route())
		started := r.heard(scheduler.EventStarted)[2]
		assert.Equal(t, [2]string{second.Route(), "m"}, [2]string{started.Route, started.Pool})
	})
}

func TestLowerRankIsFilledFirstWhateverTheAffinity(t *testing.T) {
	cfg := pooled(2, "spill", "provisioned")
	cfg.Routes["m"].Members[0].Rank = 1
	r := onMock(t, cfg)
	var routes []string
	for i := range 3 {
		c := call("x")
		c.Affinity = strconv.Itoa(i)
		routes = append(routes, r.acquire(c).Route())
	}
	assert.Equal(t, []string{"provisioned", "provisioned", "spill"}, routes)
}

func TestReplicasAgreeOnAffinityAndANewMemberMovesFewKeys(t *testing.T) {
	homes := func(names ...string) (routes []string) {
		r := onMock(t, pooled(0, names...))
		for i := range 600 {
			c := call("x")
			c.Affinity = strconv.Itoa(i)
			tried, err := r.served(c, healthy)
			require.NoError(t, err)
			routes = append(routes, tried...)
		}
		return routes
	}
	three := homes("a", "b", "c")
	assert.Equal(t, three, homes("c", "a", "b"))
	assert.InDelta(t, 200, count(three)["a"], 40)
	for i, home := range homes("a", "b", "c", "d") {
		assert.Contains(t, []string{three[i], "d"}, home)
	}
}

func TestMoneyIsHeldAtTheDearestMemberAndChargedAtTheChosen(t *testing.T) {
	for _, store := range []spendcap.Store{nil, spendcap.NewMemoryStore(nil)} {
		cfg := pooled(0, "cheap", "dear")
		cfg.Routes["m"].Members[0].Model, cfg.Routes["m"].Members[1].Rank, cfg.Stores.Budgets = "spare", 1, store
		r := onMock(t, cfg)
		r.setPlan("x", capped(dime+2*spendcap.Cent))
		p := r.acquire(call("x"))
		assert.Equal(t, "spare", p.Model())
		assert.Equal(t, dime, r.tenant("x").Budgets[0].Held)
		p.Report(standardUsage)
		require.NoError(t, p.Done(nil))
		assert.Equal(t, [2]string{"spare", "cheap"}, [2]string{r.lastRecord().Model, r.lastRecord().Route})

		require.NoError(t, r.acquire(call("x")).Done(nil))
		assert.Equal(t, 2*spendcap.Cent, r.spent("x"), "an estimate is the member's too")
		assert.Zero(t, r.tenant("x").Budgets[0].Held)
		r.complete(on("cheap", call("x")))
		r.refused(call("x"), scheduler.ErrBudgetExceeded)
	}
}

func TestCallBoundToAFullMemberHoldsUpNobody(t *testing.T) {
	stateful := batch("x")
	stateful.Stateful = true
	for _, bound := range []scheduler.Call{on("a", batch("x")), stateful} {
		inBubble(t, pooled(1, "a", "b"), func(t *testing.T, r *rig) {
			holder := r.acquire(on("a", call("y")))
			q := r.newJobs()
			q.add(2, bound)
			q.add(3, batch("x"))
			assert.Len(t, q.run(5), 3, "not even its own tenant")

			require.NoError(t, holder.Done(nil))
			for range 2 {
				_, p, err := q.TryNext(t.Context())
				require.NoError(t, err)
				assert.Equal(t, "a", p.Route())
				require.NoError(t, p.Done(nil))
			}
		})
	}
}

func TestFailingMemberLosesNoCall(t *testing.T) {
	for _, failure := range []error{errOutage, errBilling, &scheduler.Failure{Status: 401}, &scheduler.Failure{Status: 429}, &scheduler.Failure{Status: 404, Code: "model_not_found"}} {
		cfg := pooled(0, "a", "b", "c", "d", "e", "well")
		cfg.Retry.Attempts = 1
		inBubble(t, cfg, func(t *testing.T, r *rig) {
			start, attempts := time.Now(), 0
			for i := range 100 {
				tried, err := r.served(call(strconv.Itoa(i%3)), func(route string) error {
					if route == "well" {
						return nil
					}
					return failure
				})
				require.NoError(t, err, "%v", failure)
				attempts += len(tried)
			}
			assert.LessOrEqual(t, attempts, 100+5*3, failure)
			assert.Zero(t, time.Since(start))
			assert.Equal(t, breaker.Closed, r.route("m").Breaker.State)
		})
	}
}

func TestPoolThatIsDownIsRefusedOrLeft(t *testing.T) {
	inBubble(t, pooled(0, "a", "b"), func(t *testing.T, r *rig) {
		tried, err := r.served(call("x"), func(string) error { return errBilling })
		require.ErrorIs(t, err, errBilling)
		assert.Len(t, tried, 2)
		r.refused(call("x"), scheduler.ErrOutOfCredit)
		assert.Equal(t, "spare", r.acquire(withSpare(call("x"))).Route())

		r.ResetProviderBreaker("m")
		r.complete(call("x"))
	})
}

func TestTenantBarredFromOneMemberLeavesItToOthers(t *testing.T) {
	inBubble(t, pooled(1, "a", "b"), func(t *testing.T, r *rig) {
		r.fail(on("a", call("barred")), errBilling)
		holder := r.acquire(on("b", call("y")))
		stuck := r.begin(t.Context(), call("barred"))
		assert.Equal(t, "a", r.acquire(call("y")).Route())
		require.NoError(t, holder.Done(nil))
		assert.Equal(t, "b", (<-stuck).permit.Route())
	})
}

func TestWaitingCallsFollowARouteIntoAndOutOfAPool(t *testing.T) {
	inBubble(t, scheduler.Config{MaxInFlight: 1, Reserve: scheduler.NoReserve}, func(t *testing.T, r *rig) {
		holder := r.acquire(on("a", call("x")))
		named := r.begin(t.Context(), on("a", batch("x")))
		old := r.acquire(call("x"))
		plain := r.begin(t.Context(), batch("x"))

		require.NoError(t, r.SetRoute("m", poolOf("a", "b")))
		assert.Equal(t, "b", (<-plain).permit.Route())
		require.NoError(t, old.Done(nil))
		synctest.Wait()
		assert.Equal(t, 1, r.route("m").QueuedBatch)

		require.NoError(t, r.SetRoute("m", poolOf("b")))
		synctest.Wait()
		assert.Equal(t, 1, r.route("a").QueuedBatch)
		require.NoError(t, holder.Done(nil))
		assert.Equal(t, "a", (<-named).permit.Route())
	})
}

func TestMembersChangeUnderLoad(t *testing.T) {
	names := []string{"a", "b", "c", "d"}
	inBubble(t, pooled(2, names...), func(t *testing.T, r *rig) {
		var running [4]atomic.Int64
		var done atomic.Int64
		work := func(p *scheduler.Permit) error {
			slots := &running[slices.Index(names, p.Route())]
			assert.LessOrEqual(t, slots.Add(1), int64(2))
			<-time.After(10 * time.Millisecond)
			slots.Add(-1)
			done.Add(1)
			return nil
		}
		q := scheduler.NewQueue[int](r.Scheduler)
		var callers, workers sync.WaitGroup
		for range 6 {
			workers.Go(func() {
				_ = q.Work(t.Context(), func(_ context.Context, _ int, p *scheduler.Permit) error { return work(p) })
			})
		}
		for i := range 20 {
			callers.Go(func() {
				for n := range 30 {
					c := batch(strconv.Itoa(i % 4))
					if c.Stateful = n%7 == 0; n%5 == 0 {
						c.Route = names[i%4]
					}
					assert.NoError(t, q.Enqueue(t.Context(), c, n))
					assert.NoError(t, r.Do(t.Context(), c, func(_ context.Context, p *scheduler.Permit) error { return work(p) }))
				}
			})
		}
		random, order := rand.New(rand.NewPCG(1, 1)), slices.Clone(names)
		for range 150 {
			random.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
			require.NoError(t, r.SetRoute("m", poolOf(order[:1+random.IntN(4)]...)))
			<-time.After(10 * time.Millisecond)
		}
		callers.Wait()
		require.NoError(t, r.Close(t.Context()))
		workers.Wait()
		assert.Equal(t, int64(1200), done.Load())
	})
}

func TestMemberThatAnswersAllWithAnOddStatusIsLeft(t *testing.T) {
	for _, status := range []int{404, 405, 410, 421} {
		for _, tenants := range []int{1, 5} {
			eachInBubble(t, pooled(0, "a", "b", "c"), func(t *testing.T, r *rig) {
				lost := 0
				for i := range 300 {
					if _, err := r.served(call(fmt.Sprint(i%tenants)), func(route string) error {
						if route == "b" {
							return &scheduler.Failure{Status: status, Message: "Resource not found"}
						}
						return nil
					}); err != nil {
						lost++
					}
					pass(500 * time.Millisecond)
				}
				assert.LessOrEqual(t, lost, 15, "status %d, %d tenants", status, tenants)
			})
		}
	}
}

func TestBoundCallOfABarredTenantHoldsUpNoOther(t *testing.T) {
	inBubble(t, pooled(0, "a", "b"), func(t *testing.T, r *rig) {
		r.fail(on("a", call("x")), &scheduler.Failure{Status: 429, RetryAfter: 5 * time.Minute})
		start := time.Now()
		r.begin(t.Context(), on("a", batch("x")))
		free := <-r.begin(t.Context(), batch("x"))
		require.NoError(t, free.err)
		assert.Zero(t, free.at.Sub(start), "b was idle")
	})
}

func TestOneBlipIsRetriedWhileTheOtherMemberIsFull(t *testing.T) {
	inBubble(t, pooled(1, "a", "b"), func(t *testing.T, r *rig) {
		r.acquire(on("b", call("y")))
		attempts := 0
		_, err := r.served(call("x"), func(string) error {
			if attempts++; attempts == 1 {
				return errOutage
			}
			return nil
		})
		assert.NoError(t, err, "a is idle, and alone it would have been tried again")
	})
}
