package fairqueue_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/fairqueue"
)

type userJob = fairqueue.Job[int]

func userQueue(t *testing.T, config fairqueue.Config[int], jobs ...userJob) *fairqueue.Queue[int] {
	t.Helper()
	q, err := fairqueue.New(config)
	require.NoError(t, err)
	for _, job := range jobs {
		_, err := q.Push(job)
		require.NoError(t, err)
	}
	return q
}

func usersServed(q *fairqueue.Queue[int], n int) string {
	var names []string
	for range n {
		job, hold, _ := q.Pop()
		hold.Settle(job.Tokens)
		names = append(names, job.User)
	}
	return strings.Join(names, " ")
}

func TestFewJobsDoNotStandBehindAColleaguesImport(t *testing.T) {
	for name, c := range map[string]struct {
		importer string
		lane     fairqueue.Lane
	}{"named": {"ann", 0}, "with no name": {"", 0}, "in another lane": {"ann", 3}} {
		t.Run(name, func(t *testing.T) {
			q := userQueue(t, fairqueue.Config[int]{}, slices.Concat(
				slices.Repeat([]userJob{{Tenant: "a", User: c.importer, Tokens: 100, Lane: c.lane}}, 500),
				slices.Repeat([]userJob{{Tenant: "a", User: "bob", Tokens: 100}}, 5))...)
			q.SetOpen(c.lane, true)
			require.Equal(t, 5, strings.Count(usersServed(q, 10), "bob"))
		})
	}
}

func TestOneUsersBacklogFillsOnlyThatUsersQueue(t *testing.T) {
	q := userQueue(t, fairqueue.Config[int]{MaxQueued: 8})
	accepted := func(user string) (n int) {
		for ; ; n++ {
			if _, err := q.Push(userJob{Tenant: "a", User: user}); err != nil {
				require.ErrorIs(t, err, fairqueue.ErrFull)
				return n
			}
		}
	}
	require.Equal(t, []int{8, 8, 4, 2}, []int{accepted(""), accepted("bob"), accepted("cy"), accepted("di")})
	for i := range 100 {
		accepted(fmt.Sprint(i))
	}
	require.Equal(t, 24, q.Len())
}

// The model is a list of jobs for each user and a sum of what each was charged.
func TestBothLevelsKeepTheBound(t *testing.T) {
	const largest, quantum = 900, 1
	weights := map[string]float64{"free": 1, "firm": 10, "solo": 3}
	users := map[string]int{"free": 12, "firm": 3, "solo": 1}
	type who struct{ tenant, user string }
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 1))
		q := userQueue(t, fairqueue.Config[int]{Weight: func(tenant string) float64 { return weights[tenant] }})
		waiting, tickets := map[who][]int{}, map[int]fairqueue.Ticket[int]{}
		charged := map[who]float64{}
		serial := 0
		push := func(w who) {
			serial++
			ticket, err := q.Push(userJob{Tenant: w.tenant, User: w.user, Tokens: 1 + random.Int64N(largest), Value: serial})
			require.NoError(t, err)
			waiting[w], tickets[serial] = append(waiting[w], serial), ticket
		}
		var all []who
		for _, tenant := range []string{"free", "firm", "solo"} {
			for u := range users[tenant] {
				all = append(all, who{tenant, strings.Repeat("u", u)})
			}
		}
		for range 3 {
			for _, w := range all {
				push(w)
			}
		}
		// The bound holds over every interval if it holds between a gap's extremes.
		least, most := map[[2]who]float64{}, map[[2]who]float64{}
		var worst float64 // as a share of the bound
		check := func(a, b who, gap, bound float64) {
			pair := [2]who{a, b}
			least[pair], most[pair] = min(least[pair], gap), max(most[pair], gap)
			worst = max(worst, (most[pair]-least[pair])/bound)
		}
		for range 1500 {
			if w := all[random.IntN(len(all))]; random.IntN(10) == 0 {
				i := random.IntN(len(waiting[w]))
				require.True(t, q.Remove(tickets[waiting[w][i]]))
				waiting[w] = slices.Delete(waiting[w], i, i+1)
				push(w)
			}
			peeked, _ := q.Peek()
			job, hold, _ := q.Pop()
			w := who{job.Tenant, job.User}
			require.Equal(t, [2]int{waiting[w][0], waiting[w][0]}, [2]int{job.Value, peeked.Value}, "seed %d", seed)
			waiting[w] = waiting[w][1:]
			push(w)
			hold.Revise(random.Int64N(2*largest) - largest) // a negative one changes nothing
			cost := 1 + random.Int64N(largest/int64(1+len(w.user)%3))
			hold.Settle(cost)
			charged[w] += float64(cost)
			charged[who{w.tenant, "*"}] += float64(cost) / weights[w.tenant]
			for _, other := range all {
				if other.tenant == w.tenant {
					check(w, other, charged[w]-charged[other], 2*quantum+2*largest)
					check(other, w, charged[other]-charged[w], 2*quantum+2*largest)
					continue
				}
				a, b := who{w.tenant, "*"}, who{other.tenant, "*"}
				bound := 2*quantum + largest/weights[a.tenant] + largest/weights[b.tenant]
				check(a, b, charged[a]-charged[b], bound)
				check(b, a, charged[b]-charged[a], bound)
			}
		}
		require.Less(t, worst, 1.0, "seed %d", seed)
	}
}

func TestRequeuedJobKeepsItsPlaceAmongItsUsers(t *testing.T) {
	q := userQueue(t, fairqueue.Config[int]{})
	ticket, err := q.Push(userJob{Tenant: "a", User: "ann", Value: 1})
	require.NoError(t, err)
	_, err = q.Push(userJob{Tenant: "a", User: "ann", Value: 2})
	require.NoError(t, err)
	job, hold, _ := q.Pop()
	_, err = q.Requeue(ticket, job)
	require.NoError(t, err)
	hold.Cancel()
	q.Sweep()
	next, _ := q.PeekUser("a", "ann", 0)
	require.Equal(t, 1, next.Value)
	_, found := q.PeekUser("a", "bob", 0)
	require.False(t, found)
}
