package workers

import (
	"container/list"
	"math"
	"sync"

	"github.com/benbjohnson/clock"

	"github.com/llmsched/llmsched/fairqueue"
	"github.com/llmsched/llmsched/internal/gate"
	"github.com/llmsched/llmsched/internal/peruser"
)

// restoredPerPick bounds the flows that one pick takes back from a source that was
// blocked. It may be blocked again at once, and taking all would be wasted work.
const restoredPerPick = 8

// Turn is a tenant's use of a worker. The first of Settle and Cancel ends it, and
// the zero Turn has ended.
type Turn[S comparable] struct {
	// mu is the Pool's. To end a turn changes the order, which must stand still
	// between a pick's look at it and its pop.
	mu   *sync.Mutex
	hold fairqueue.Hold[*flow[S]]
}

// Settle replaces the estimate with the job's real cost.
func (t Turn[S]) Settle(tokens int64) {
	if t.mu != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.hold.Settle(tokens)
	}
}

// Revise replaces the estimate with a better one.
func (t Turn[S]) Revise(cost int64) {
	if t.mu != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.hold.Revise(cost)
	}
}

// Cancel refunds the turn of a job that did not run.
func (t Turn[S]) Cancel() {
	if t.mu != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.hold.Cancel()
	}
}

// turns decides whose job a scarce worker takes. The Pool's lock guards it.
type turns[S comparable] struct {
	place gate.Place
	// order has one entry for each flow that is not set aside.
	order     *fairqueue.Queue[*flow[S]]
	weight    float64 // of the tenant that order is about to ask about
	sources   map[S]*source[S]
	reopened  list.List // of the sources that have flows to restore
	suspended map[string]bool
}

// source is what is known of one route.
type source[S comparable] struct {
	id       S
	flows    map[string]*flow[S] // by peruser.Key
	aside    list.List           // of the flows that it had no room for
	reopened *list.Element
	// inOrder counts the jobs that it must still give in a row before it counts as
	// having room to spare. Until then its own fair queue says whose job is next.
	inOrder int
}

// flow is one user's jobs in one source.
type flow[S comparable] struct {
	source *source[S]
	tenant gate.Tenant
	user   *string // nil for none
	jobs   int
	tokens int64 // of the latest job, which stands for the next
	ticket fairqueue.Ticket[*flow[S]]
	aside  *list.Element
}

type pick[S comparable] struct {
	source       S
	tenant, user string
	inOrder      bool
	turn         Turn[S]
}

func (t *turns[S]) init(c clock.Clock, place gate.Place) {
	t.place, t.sources, t.suspended = place, make(map[S]*source[S]), make(map[string]bool)
	t.order, _ = fairqueue.New(fairqueue.Config[*flow[S]]{ // these settings are valid
		Clock: c, Weight: func(string) float64 { return t.weight }, MaxQueued: math.MaxInt, MaxWait: math.MaxInt64,
	})
}

func (t *turns[S]) push(f *flow[S]) {
	t.weight = f.tenant.Weight()
	t.pushAsWeighed(f)
}

func (t *turns[S]) pushAsWeighed(f *flow[S]) {
	job := fairqueue.Job[*flow[S]]{Tenant: f.tenant.Name(), Tokens: f.tokens, Value: f}
	if f.user != nil {
		job.User = *f.user
	}
	f.ticket, _ = t.order.Push(job)
}

func (t *turns[S]) add(id S, tenant gate.Tenant, user string, tokens int64) {
	s := t.sources[id]
	if s == nil {
		s = &source[S]{id: id, flows: make(map[string]*flow[S])}
		t.sources[id] = s
	}
	key := peruser.Key(tenant.Name(), user)
	f := s.flows[key]
	if f == nil {
		f = &flow[S]{source: s, tenant: tenant, tokens: tokens}
		if s.flows[key] = f; user != "" {
			f.user = new(user)
		}
		t.push(f)
	}
	f.jobs++
	f.tokens = tokens
}

func (t *turns[S]) remove(id S, key string) (empty bool) {
	s := t.sources[id]
	f := s.flows[key]
	if f.jobs--; f.jobs > 0 {
		return false
	}
	if f.aside != nil {
		s.aside.Remove(f.aside)
	} else {
		t.withdraw(f)
	}
	if delete(s.flows, key); len(s.flows) > 0 {
		return false
	}
	t.close(s)
	delete(t.sources, id)
	return true
}

// withdraw removes a flow from the fair queue, and lifts its tenant's suspension, if any.
func (t *turns[S]) withdraw(f *flow[S]) {
	t.order.Remove(f.ticket)
	if name := f.tenant.Name(); t.suspended[name] {
		t.unpark(name)
	}
}

// setAside takes a flow out of the fair queue until its source has room. It returns false
// if the flow is gone or its tenant's gate is not open.
func (t *turns[S]) setAside(id S, key string) bool {
	s := t.sources[id]
	if s == nil || s.flows[key] == nil || s.flows[key].tenant.Gate().Ask(t.place) != gate.Open {
		return false
	}
	if f := s.flows[key]; f.aside == nil {
		t.withdraw(f)
		f.aside = s.aside.PushBack(f)
	}
	// A flow that is set aside is not charged, so this queue's order is unfair to the source
	// for a while. Its next jobs go by the source's own order.
	s.inOrder = 64 + 4*len(s.flows)
	t.close(s)
	return true
}

func (t *turns[S]) reopen(id S) {
	if s := t.sources[id]; s != nil && s.reopened == nil && s.aside.Len() > 0 {
		s.reopened = t.reopened.PushBack(s)
	}
}

func (t *turns[S]) close(s *source[S]) {
	if s.reopened != nil {
		t.reopened.Remove(s.reopened)
		s.reopened = nil
	}
}

// restore takes back one flow, of each reopened source in turn. It reports false
// if no source is left.
func (t *turns[S]) restore() bool {
	first := t.reopened.Front()
	if first == nil {
		return false
	}
	s := first.Value.(*source[S])
	if t.close(s); s.aside.Len() > 0 {
		f := s.aside.Remove(s.aside.Front()).(*flow[S])
		f.aside = nil
		t.push(f)
		t.reopen(s.id)
	}
	return true
}

// any reports whether pick may find something.
func (t *turns[S]) any() bool {
	_, ok := t.order.Peek()
	return ok || t.reopened.Len() > 0
}

// pick charges the tenant whose turn it is, and says where its job waits.
func (t *turns[S]) pick() (pick[S], bool) {
	for i := 0; i < restoredPerPick && t.restore(); i++ {
		continue
	}
	for {
		head, ok := t.order.Peek()
		if !ok {
			if t.restore() {
				continue
			}
			return pick[S]{}, false
		}
		f := head.Value
		if t.reweigh(f.tenant); !t.isNext(f) {
			continue
		}
		switch f.tenant.Gate().Ask(t.place) {
		case gate.Busy:
			t.order.Suspend(head.Tenant)
			t.suspended[head.Tenant] = true
		case gate.Shut:
			t.order.Park(head.Tenant, math.MaxInt64)
		case gate.Open:
			// The flow's next entry goes in first, so that its tenant never seems idle.
			t.pushAsWeighed(f)
			_, hold, _ := t.order.Pop()
			// The only source has seen every turn, even those it gave to waiting workers.
			inOrder := f.source.inOrder > 0 || len(t.sources) == 1
			f.source.inOrder = max(f.source.inOrder-1, 0)
			return pick[S]{source: f.source.id, tenant: head.Tenant, user: head.User, inOrder: inOrder, turn: Turn[S]{hold: hold}}, true
		}
	}
}

func (t *turns[S]) isNext(f *flow[S]) bool {
	head, _ := t.order.Peek()
	return head.Value == f
}

func (t *turns[S]) unpark(tenant string) {
	t.order.Unpark(tenant)
	delete(t.suspended, tenant)
}

func (t *turns[S]) reweigh(tenant gate.Tenant) {
	t.weight = tenant.Weight()
	t.order.Reweigh(tenant.Name())
}
