package route

import (
	"maps"
	"slices"
	"time"

	"github.com/llmsched/llmsched/breaker"
	"github.com/llmsched/llmsched/internal/failure"
	"github.com/llmsched/llmsched/internal/timeline"
)

// This file decides whether a failure is one tenant's or the member's.
//
// A tenant whose calls fail becomes a suspect. After enough failures it is barred: its
// calls are held back, on that member only, until one trial call (a probe) succeeds.
// A witness is a second tenant that fails in the same way with no success in between.
// Only then does the member's breaker open for everyone.

const (
	// sharedWait is the longest wait that one tenant's 429 imposes on the others.
	sharedWait = time.Minute
	// maxPause is how long a provider's word holds calls back without being tested.
	maxPause = 10 * time.Minute
	// witnessMemory is how long a failure can confirm another, beyond the time for
	// which it may have kept its own tenant quiet.
	witnessMemory = time.Minute
)

// evidence is what recent failures say about one member.
type evidence struct {
	runs      map[likeness]*run // since the last success
	longWaits run
	suspects  map[string]*suspect
	// lone is a suspect that was barred with nobody succeeding. For all that is
	// known, the member is down.
	lone        *suspect
	succeededAt timeline.Instant
	// openedAt is the last seat given before the breaker opened. Those up to it are late.
	openedAt uint64
}

// likeness is what makes failures alike.
type likeness struct {
	class       failure.Class
	afterOutput bool
}

// run is a series of like failures.
type run struct {
	count             int
	tenant            string // of the latest
	until, otherUntil timeline.Instant
}

// add counts a failure that is remembered until the given time, and reports whether
// another tenant's confirms it.
func (r *run) add(tenant string, now, until timeline.Instant) (witnessed bool) {
	if r.tenant != tenant {
		r.tenant, r.otherUntil = tenant, r.until
	}
	r.count, r.until = r.count+1, until
	return now < r.otherUntil
}

// suspect is a tenant whose latest calls on a member have failed. It is not a
// breaker.Provider, because it also serves a 429's wait, and the success of a call that
// started before it was barred can clear it.
type suspect struct {
	failures int              // in a row
	barredBy Reason           // None until they are enough
	barredAt uint64           // the last seat given before that
	until    timeline.Instant // when a probe may go
	waitEnds timeline.Instant // as the provider asked, which may be later
	probing  bool
	forgetAt timeline.Instant
}

func (e *evidence) obstacleTo(tenant string, now timeline.Instant) Obstacle {
	if len(e.suspects) == 0 {
		return Obstacle{}
	}
	s := e.suspects[tenant]
	if s == nil || now >= s.until {
		return Obstacle{}
	}
	o := Obstacle{Reason: s.barredBy, Recheck: s.until.Sub(now), binds: theTenant}
	if s.probing {
		o.Recheck = min(o.Recheck, retryHint)
	}
	if o.Reason == Paused {
		o.atLeast, o.pausedFor = o.Recheck, s.waitEnds.Sub(now)
	}
	return o
}

func (s *suspect) status(now timeline.Instant) breaker.Status {
	switch {
	case now >= s.until:
		return breaker.Status{State: breaker.HalfOpen}
	case s.probing:
		return breaker.Status{State: breaker.HalfOpen, RetryAfter: min(s.until.Sub(now), retryHint)}
	}
	return breaker.Status{State: breaker.Open, RetryAfter: s.until.Sub(now)}
}

func (m *member) rules() *breaker.ProviderConfig { return &m.route.table.cfg.Breaker }

// beginProbe reports whether a call that is being seated tests its tenant's bar.
func (m *member) beginProbe(tenant string, now timeline.Instant) bool {
	s := m.evidence.suspects[tenant]
	if s == nil || s.barredBy == None || now < s.until {
		return false
	}
	s.probing, s.until = true, now.Add(m.rules().ProbeTimeout)
	m.tell(tenant, s, breaker.HalfOpen)
	return true
}

// endProbe lets the next call take the place of a probe that has shown nothing.
func (m *member) endProbe(seat *Seat, now timeline.Instant) {
	seat.breaker.Cancel()
	if !seat.probe {
		return
	}
	seat.probe = false
	if s := m.evidence.suspects[seat.tenant]; s != nil && s.probing && seat.number > s.barredAt {
		s.probing, s.until = false, now
		m.home.Load().unparkLocked(seat.tenant)
	}
}

// tell notes a change of a tenant's bar, unless there is news for everyone.
func (m *member) tell(tenant string, s *suspect, state breaker.State) {
	if s.barredBy != Paused && (m.news.Route == nil || m.news.Tenant != "") {
		m.news = News{Route: m.route, Tenant: tenant, BreakerChanged: true, Breaker: state, OthersWell: s != m.evidence.lone}
	}
}

// endLone notes that the member is not down after all.
func (m *member) endLone() {
	if lone := m.evidence.lone; lone != nil && lone.barredBy != Paused && m.news.Route == nil && m.breaker.Status().State == breaker.Closed {
		m.news = News{Route: m.route, BreakerChanged: true, Breaker: breaker.Closed}
	}
	m.evidence.lone = nil
}

func (m *member) suspect(tenant string, now timeline.Instant) *suspect {
	e := &m.evidence
	s := e.suspects[tenant]
	if s == nil {
		if e.suspects == nil {
			e.suspects = make(map[string]*suspect)
		}
		s = new(suspect)
		e.suspects[tenant] = s
	}
	s.forgetAt = max(s.until, now).Add(retention)
	return s
}

func (m *member) bar(s *suspect, why Reason, until timeline.Instant) {
	s.barredBy, s.barredAt, s.until, s.probing = why, m.seats, until, false
}

// judge weighs how an attempt ended, and settles unclear blame. Calls are counted,
// not attempts, so one that will be repeated counts only as a probe.
func (m *member) judge(seat *Seat, end *Ending, now timeline.Instant) failure.Blame {
	defer m.endProbe(seat, now)
	switch end.Blame {
	case failure.Success:
		m.noteServed(seat)
		m.retries.earn()
		m.evidence.runs, m.evidence.succeededAt = nil, now
		m.endLone()
	case failure.Provider, failure.Account:
		if !end.Repeating || seat.IsProbe() {
			m.countFailure(seat, end, now)
		}
	case failure.Unclear:
		if _, witnessed := m.witness(seat, end.Class, now); !witnessed {
			return failure.Tenant
		}
	case failure.Nobody, failure.Tenant:
	}
	return end.Blame
}

// witness adds a failure to its run, and returns the run's length.
func (m *member) witness(seat *Seat, class failure.Class, now timeline.Instant) (inRun int, witnessed bool) {
	e, like := &m.evidence, likeness{class, seat.output}
	if e.runs == nil {
		e.runs = make(map[likeness]*run)
	}
	if e.runs[like] == nil {
		e.runs[like] = new(run)
	}
	witnessed = e.runs[like].add(seat.tenant, now, now.Add(m.rules().OpenFor).Add(witnessMemory))
	return e.runs[like].count, witnessed
}

// serves notes a call's first output, which ends the runs of calls that got none.
func (e *evidence) serves(now timeline.Instant) {
	if e.succeededAt = now; len(e.runs) > 0 {
		maps.DeleteFunc(e.runs, func(like likeness, _ *run) bool { return !like.afterOutput })
	}
}

// noteServed closes the breaker, or lifts the tenant's bar, if this call's success
// disproves it.
func (m *member) noteServed(seat *Seat) {
	e := &m.evidence
	if seat.breaker.Probe() && seat.number > e.openedAt {
		seat.breaker.Settle(breaker.Success)
		m.clearSuspects()
	}
	if s := e.suspects[seat.tenant]; s != nil && (seat.number > s.barredAt || s.barredBy == Down && s != e.lone) {
		delete(e.suspects, seat.tenant)
		if s.barredBy != None {
			m.tell(seat.tenant, s, breaker.Closed)
			m.home.Load().unparkLocked(seat.tenant)
		}
		m.endLone()
	}
}

// clearSuspects forgets tenants' failures, once they have turned out to be the
// member's.
func (m *member) clearSuspects() {
	e := &m.evidence
	e.runs, e.openedAt = nil, m.seats
	m.endLone()
	m.unparkSuspects()
	maps.DeleteFunc(e.suspects, func(_ string, s *suspect) bool { return s.barredBy != Paused })
}

func (m *member) unparkSuspects() {
	for _, tenant := range slices.Sorted(maps.Keys(m.evidence.suspects)) {
		m.home.Load().unparkLocked(tenant)
	}
}

// countFailure counts a failed call against its tenant and, if it has a witness, against the member.
func (m *member) countFailure(seat *Seat, end *Ending, now timeline.Instant) {
	e, rules := &m.evidence, m.rules()
	if seat.number <= e.openedAt {
		return
	}
	inRun, witnessed := 0, false
	// A timeout says nothing of the member if it was short, or others were served meanwhile.
	if !end.TimedOut || e.succeededAt <= seat.given && end.Duration >= max(m.silence.slow, leastPatience) {
		inRun, witnessed = m.witness(seat, end.Class, now)
	}
	s := m.suspect(seat.tenant, now)
	if seat.number <= s.barredAt {
		return
	}
	why, enough := Down, rules.Failures
	if end.Blame == failure.Account {
		why, enough = OutOfCredit, 1
	}
	opens := witnessed && inRun >= enough
	if seat.breaker.Probe() {
		// A tenant that is known to fail cannot keep the breaker open for the rest.
		opens = s.barredBy == None && inRun > 0
	}
	if s.failures++; s.failures >= enough || s.barredBy != None || seat.breaker.Probe() {
		m.bar(s, why, now.Add(rules.OpenFor))
		if inRun >= s.failures {
			e.lone = s
		}
		m.tell(seat.tenant, s, breaker.Open)
	}
	if opens {
		m.breaker.Trip()
		m.outOfCredit, e.openedAt = why == OutOfCredit, m.seats
	}
}

// keepsToItself applies a 429's wait to the call's tenant or tier alone. It reports
// false if the wait must apply to everyone instead.
func (m *member) keepsToItself(seat *Seat, wait time.Duration, tierOnly bool, now timeline.Instant) bool {
	until := now.Add(min(max(wait, retryHint), maxPause))
	switch {
	case tierOnly || seat.tier == Fast:
		m.tierPaused[seat.tier] = max(m.tierPaused[seat.tier], until)
	case wait > sharedWait && !m.evidence.longWaits.add(seat.tenant, now, until):
		s := m.suspect(seat.tenant, now)
		m.bar(s, Paused, until)
		m.evidence.lone = s
		s.waitEnds, m.news = now.Add(wait), News{Route: m.route, Tenant: seat.tenant, PausedFor: wait}
	default:
		return false
	}
	return true
}

// sweep forgets the suspects that have long been quiet.
func (e *evidence) sweep(now timeline.Instant) {
	maps.DeleteFunc(e.suspects, func(_ string, s *suspect) bool { return now >= s.forgetAt })
	if e.lone != nil && now >= e.lone.forgetAt {
		e.lone = nil
	}
	if len(e.suspects) == 0 {
		e.suspects = nil
	}
}

// barred counts the tenants that are being held back.
func (e *evidence) barred(now timeline.Instant) (n int) {
	for _, s := range e.suspects {
		if now < s.until {
			n++
		}
	}
	return n
}
