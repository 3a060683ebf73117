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
	shared  *sharedAccounts         // common to all of a Ledger's books
	oldest  Date                    // earlier days are forgotten
	leases  agenda.Agenda[*posting] // of held postings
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
	user          string
	tags          []tag
	sharedNames   []string
	lifetimes     []LifetimeAccount
	date          Date
	state         state
	held          Money
	estimate      Usage
	unpriced      bool

	accounts []*account // the tenant's, then one for each of sharedNames and of lifetimes

	lease agenda.Alarm[*posting]
	call  *call // that holds this posting, in a Ledger
}

func (b *book) isIdle(a *account) bool { return a.idle(b.oldest) || b.shared.mayForget(a) }

func (b *book) pin(in *idle.Map[string, *account], name string, ref *idle.Ref[Ledger]) *account {
	a := idle.Find(in, name, ref)
	if a == nil {
		a = new(account)
		in.Put(strings.Clone(name), a, b.isIdle)
	}
	a.open++
	return a
}

// open finds p's accounts and keeps them from being forgotten until close.
func (b *book) open(p *posting, ref *idle.Ref[Ledger]) {
	p.accounts = append(p.accounts[:0], b.pin(&b.tenants, p.tenant, ref))
	for _, name := range p.sharedNames {
		p.accounts = append(p.accounts, b.pin(&b.shared.periodic, name, nil))
	}
	for _, lifetime := range p.lifetimes {
		p.accounts = append(p.accounts, b.pin(&b.shared.lifetimes, lifetime.Name, nil))
	}
}

func (b *book) close(p *posting) {
	for _, a := range p.accounts {
		a.open--
	}
	for i, lifetime := range p.lifetimes {
		b.shared.keep(p.accounts[1+len(p.sharedNames)+i], lifetime)
	}
}

func (p *posting) isShared() bool { return len(p.sharedNames)+len(p.lifetimes) > 0 }

func (p *posting) lifetimeIndex(name string) int {
	return slices.IndexFunc(p.lifetimes, func(a LifetimeAccount) bool { return a.Name == name })
}

func (p *posting) account(span Span) *account {
	switch {
	case span.Shared == "":
		return p.accounts[0]
	case span.Lifetime:
		return p.accounts[1+len(p.sharedNames)+p.lifetimeIndex(span.Shared)]
	}
	return p.accounts[1+slices.Index(p.sharedNames, span.Shared)]
}

// day returns the day that p counts on in its ith account.
func (b *book) day(p *posting, i int) *day {
	if i > len(p.sharedNames) {
		return p.accounts[i].day(allTime, b.oldest)
	}
	return p.accounts[i].day(p.date, b.oldest)
}

// hold takes an open posting from unknown to held, unless a sum would overflow.
func (b *book) hold(p *posting, deadline timeline.Instant) bool {
	for i := range p.accounts {
		if _, ok := add(b.day(p, i).Held, p.held); !ok {
			return false
		}
	}
	for i := range p.accounts {
		b.day(p, i).Held += p.held
	}
	p.state = held
	b.leases.Set(&p.lease, deadline, p)
	return true
}

// withdraw takes out whatever p counts, and leaves it open.
func (b *book) withdraw(p *posting) {
	switch p.state {
	case held:
		for i := range p.accounts {
			b.day(p, i).Held -= p.held
		}
		b.leases.Clear(&p.lease)
	case provisional:
		b.open(p, nil)
		b.recallForgotten(p)
		b.charge(p, new(p.estimated().negated()))
	case unknown, ended:
		b.open(p, nil)
	}
}

// recallForgotten puts p's provisional charge back into each lifetime account that has
// been forgotten since, so that taking the charge out leaves 0 and not a credit.
func (b *book) recallForgotten(p *posting) {
	for i := 1 + len(p.sharedNames); i < len(p.accounts); i++ {
		if d := b.day(p, i); !d.charged {
			d.Spent = p.held
			p.accounts[i].sharedPart().rows.add(b.cellOf(p), new(p.estimated()), b.oldest)
		}
	}
}

func (p *posting) estimated() tally { return tallyOf(p.estimate, p.held, TimedOut, true, p.unpriced) }

// charge reports whether every sum stayed in range.
func (b *book) charge(p *posting, t *tally) bool {
	exact := true
	for i := range p.accounts {
		d := b.day(p, i)
		spent, ok := add(d.Spent, t.cost)
		d.Spent, d.charged, exact = spent, true, exact && ok
		if i == 0 {
			d.count(p.model, p.tags, t)
		}
	}
	if p.user != "" || p.isShared() {
		b.breakDown(p, t)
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

// find returns the account of a span, or nil.
func (b *book) find(tenant string, span Span) *account {
	switch {
	case span.Lifetime:
		return b.shared.lifetimes.Get(span.Shared)
	case span.Shared != "":
		return b.shared.periodic.Get(span.Shared)
	}
	return b.tenants.Get(tenant)
}

func (b *book) standing(tenant string, span Span) Standing {
	span = span.inMemory()
	return b.find(tenant, span).standing(span.From, span.To)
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
