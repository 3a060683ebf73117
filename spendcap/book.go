package spendcap

import (
	"slices"
	"strings"
	"sync"

	"github.com/llmsched/llmsched/internal/agenda"
	"github.com/llmsched/llmsched/internal/idle"
	"github.com/llmsched/llmsched/internal/timeline"
)

// book keeps accounts in memory, for the Ledger's default and for MemoryStore.
// Its owner's lock guards it.
type book struct {
	tenants idle.Map[string, *account]
	shared  *idle.Map[string, *account] // common to all of a Ledger's books
	oldest  Date                        // earlier days are forgotten
	leases  agenda.Agenda[*posting]     // of held postings
}

type state uint8

const (
	unknown state = iota
	held
	provisional
	ended
)

// posting is one call's place in a book. An account's Held is the sum of its
// held postings, and its Spent the sum of the others' charges.
type posting struct {
	id            string
	tenant, model string
	tags          []tag
	sharedNames   []string
	date          Date
	state         state
	held          Money
	estimate      Usage
	unpriced      bool

	accounts []*account // the tenant's, then one for each of sharedNames

	lease agenda.Alarm[*posting]
	call  *call // that holds this posting, in a Ledger
}

func (b *book) isIdle(a *account) bool { return a.idle(b.oldest) }

func (b *book) pin(in *idle.Map[string, *account], name string, ref *Ref) *account {
	a, found := in.Find(name, (*idle.Ref[*account])(ref))
	if !found {
		a = new(account)
		in.Put(strings.Clone(name), a, b.isIdle)
	}
	a.open++
	return a
}

// open finds p's accounts and keeps them from being forgotten until close.
func (b *book) open(p *posting, ref *Ref) {
	p.accounts = append(p.accounts[:0], b.pin(&b.tenants, p.tenant, ref))
	for _, name := range p.sharedNames {
		p.accounts = append(p.accounts, b.pin(b.shared, name, nil))
	}
}

func (p *posting) close() {
	for _, a := range p.accounts {
		a.open--
	}
}

func (p *posting) account(shared string) *account {
	if shared == "" {
		return p.accounts[0]
	}
	return p.accounts[1+slices.Index(p.sharedNames, shared)]
}

// hold takes an open posting from unknown to held, unless a sum would overflow.
func (b *book) hold(p *posting, deadline timeline.Instant) bool {
	for _, a := range p.accounts {
		if _, ok := add(a.day(p.date, b.oldest).Held, p.held); !ok {
			return false
		}
	}
	for _, a := range p.accounts {
		a.day(p.date, b.oldest).Held += p.held
	}
	p.state = held
	b.leases.Set(&p.lease, deadline, p)
	return true
}

// withdraw takes out whatever p counts, and leaves it open.
func (b *book) withdraw(p *posting) {
	switch p.state {
	case held:
		for _, a := range p.accounts {
			a.day(p.date, b.oldest).Held -= p.held
		}
		b.leases.Clear(&p.lease)
	case provisional:
		b.open(p, nil)
		b.charge(p, new(p.estimated().negated()))
	case unknown, ended:
		b.open(p, nil)
	}
}

func (p *posting) estimated() tally { return tallyOf(p.estimate, p.held, TimedOut, true, p.unpriced) }

// charge reports whether every sum stayed in range.
func (b *book) charge(p *posting, t *tally) bool {
	exact := true
	for i, a := range p.accounts {
		d := a.day(p.date, b.oldest)
		spent, ok := add(d.Spent, t.cost)
		d.Spent, d.charged, exact = spent, true, exact && ok
		if i == 0 {
			d.count(p.model, p.tags, t)
		}
	}
	return exact
}

// lapsed returns a held posting whose lease has ended, for the caller to
// withdraw, or nil.
func (b *book) lapsed(now timeline.Instant) *posting {
	if b.leases.Next() > now {
		return nil
	}
	return b.leases.Pop()
}

// find returns the shared account, or the tenant's if shared is empty, or nil.
func (b *book) find(tenant, shared string) *account {
	if shared != "" {
		return b.shared.Get(shared)
	}
	return b.tenants.Get(tenant)
}

func (b *book) standing(tenant string, span Span) Standing {
	return b.find(tenant, span.Shared).standing(span.From, span.To)
}

func (b *book) standings(q StandingQuery) []Standing {
	standings := make([]Standing, len(q.Spans))
	for i, span := range q.Spans {
		standings[i] = b.standing(q.Tenant, span)
	}
	return standings
}

func (b *book) countRefusals(c RefusalCount) {
	a := b.pin(&b.tenants, c.Tenant, nil)
	a.day(c.Date, b.oldest).count("", nil, &tally{refused: c.Count})
	a.open--
}

// summarize releases the owner's lock now and then, so a long query stalls no call.
func (b *book) summarize(q Query, s *summary, lock sync.Locker) {
	const tenantsPerTurn = 256
	q.From = max(q.From, b.oldest)
	if !q.AllTenants {
		b.tenants.Get(q.Tenant).summarize(q.Tenant, &q, s)
		return
	}
	visited := 0
	for tenant, a := range b.tenants.All() {
		a.summarize(tenant, &q, s)
		if visited++; visited%tenantsPerTurn == 0 {
			lock.Unlock()
			lock.Lock()
		}
	}
}

func (a *account) summarize(tenant string, q *Query, s *summary) {
	if a == nil {
		return
	}
	a.latest.summarize(tenant, q, s)
	if a.past != nil {
		for i := range a.past.days {
			a.past.days[i].summarize(tenant, q, s)
		}
	}
}
