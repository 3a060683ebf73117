package tenant

import (
	"cmp"
	"container/list"
	"maps"
	"slices"
	"time"

	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/internal/timer"
	"github.com/llmsched/llmsched/spendcap"
)

// A refusal that binds only some of a tenant's calls must not shut its gate. Those calls
// step aside into a line, out of their routes' queues. The line sends one back whenever
// there may be room and two more for each that passes, so a long line costs no more
// checks than a short one.

// scope is the calls that a refusal binds. The zero value is all of a tenant's batch jobs.
type scope struct {
	interactive bool
	user        string // whose rate limit it is
	// These identify a budget that calls bring with them.
	budget string
	period spendcap.Period
	cap    spendcap.Money
}

func scopeOf(b *spendcap.Budget) scope { return scope{budget: b.Shared, period: b.Period, cap: b.Cap} }

// scopesOf lists the lines that a call with this user and these budgets could join,
// interactive ones first.
func scopesOf(user string, budgets []spendcap.Budget) []scope {
	scopes := []scope{{interactive: true}}
	if user != "" {
		scopes = append(scopes, scope{interactive: true, user: user}, scope{user: user})
	}
	for i := range budgets {
		scopes = append(scopes, scopeOf(&budgets[i]))
	}
	return scopes
}

// line is the calls that wait for one limit or budget. The tenant's lock guards it.
type line struct {
	backlog  *backlog
	scope    scope
	serial   uint64
	why      Refusal
	until    timeline.Instant
	alarm    timer.Alarm
	sleepers list.List // of *Aside, by serial
	members  int       // those, and the ones that have been sent back
}

// Aside is a call's place in a line. The tenant's lock guards it.
type Aside struct {
	line    *line
	place   *list.Element // nil once it has been sent back
	serial  uint64
	alarm   *timer.Alarm
	handler timer.Handler
}

// StepAside puts a queued call in the line for a Narrow refusal. The alarm rings at the
// deadline, or earlier when the call should try again. It reports whether the line is new.
// LeaveLine must follow.
func (t *Tenant) StepAside(a *Aside, why *Refusal, alarm *timer.Alarm, handler timer.Handler, deadline, now timeline.Instant) (news bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	b := t.backlog.Load()
	l := b.lines[why.scope]
	if news = l == nil; news {
		if b.lines == nil {
			b.lines = make(map[scope]*line)
		}
		b.lined++
		l = &line{backlog: b, scope: why.scope, serial: b.lined}
		b.lines[why.scope] = l
	}
	if a.line != l {
		a.leaveLocked(false, now)
		b.lined++
		a.line, a.serial = l, b.lined
		l.members++
	}
	a.alarm, a.handler = alarm, handler
	l.insert(a)
	if until := now.Add(why.RetryAfter); news || !why.secondHand && (a.place == l.sleepers.Front() || until < l.until) {
		l.why = *why
		l.ringAt(until)
	}
	t.shard.table.cfg.Timer.Set(alarm, deadline, handler)
	return news
}

// insert looks from the front only for a call that was sent back, which belongs near it.
func (l *line) insert(a *Aside) {
	if last := l.sleepers.Back(); last == nil || last.Value.(*Aside).serial < a.serial {
		a.place = l.sleepers.PushBack(a)
		return
	}
	next := l.sleepers.Front()
	for next.Value.(*Aside).serial < a.serial {
		next = next.Next()
	}
	a.place = l.sleepers.InsertBefore(a, next)
}

func (l *line) timer() *timer.Timer { return l.backlog.tenant.shard.table.cfg.Timer }

func (l *line) ringAt(at timeline.Instant) {
	l.until = at
	l.timer().Set(&l.alarm, at, l)
}

// LeaveLine takes a call out of its line, if it is in one. No lock may be held.
func (t *Tenant) LeaveLine(a *Aside, passed bool, now timeline.Instant) {
	if a == nil {
		return
	}
	t.mu.Lock()
	l := a.line
	last := a.leaveLocked(passed, now)
	t.mu.Unlock()
	if last && l.scope.interactive {
		t.Retry() // batch jobs have been leaving the room to it
	} else if l != nil && passed {
		l.sendBack(2, now)
	}
}

func (a *Aside) leaveLocked(passed bool, now timeline.Instant) (last bool) {
	l := a.line
	if l == nil {
		return false
	}
	wasNext := a.place == nil || a.place == l.sleepers.Front()
	if a.place != nil {
		l.sleepers.Remove(a.place)
	}
	a.line, a.place = nil, nil
	if l.members--; l.members == 0 {
		l.timer().Clear(&l.alarm)
		delete(l.backlog.lines, l.scope)
	} else if wasNext && !passed {
		l.ringAt(now) // the next may fit where this one did not
	}
	return l.members == 0
}

// Ring implements timer.Handler.
func (l *line) Ring(now timeline.Instant) { l.sendBack(1, now) }

func (l *line) sendBack(n int, now timeline.Instant) {
	t := l.backlog.tenant
	var woken []timer.Handler
	t.mu.Lock()
	for len(woken) < n && l.sleepers.Len() > 0 {
		a := l.sleepers.Remove(l.sleepers.Front()).(*Aside)
		if a.place = nil; l.timer().Clear(a.alarm) {
			woken = append(woken, a.handler)
		}
	}
	if l.members > 0 {
		l.ringAt(now.Add(retryHint)) // the woken calls may be slow to come back, so wake another soon
	}
	t.mu.Unlock()
	for _, handler := range woken {
		handler.Ring(now)
	}
}

// lineAheadLocked refuses a batch job that would pass a line, without asking a store.
// That includes interactive calls which wait for a limit that it would use. A job that has
// been sent back yields only to those, or two lines could hand it to and fro for ever.
func (b *backlog) lineAheadLocked(c *Claim) *Refusal {
	sentBack := c.Aside != nil && c.Aside.line != nil
	for _, s := range scopesOf(c.User, c.Budgets) {
		if l := b.lines[s]; l != nil && (s.interactive || !sentBack) {
			why := l.why
			why.scope.interactive, why.secondHand, why.generation = false, true, b.generation
			why.RetryAfter = max(l.until.Sub(l.timer().Now()), 0) + time.Millisecond
			return &why
		}
	}
	return nil
}

// freed follows the end of a hold, which may have made room.
func (t *Tenant) freed(own *ownHold) {
	b := t.backlog.Load()
	if b == nil {
		return
	}
	var lines []*line
	t.mu.Lock()
	if len(b.lines) > 0 {
		own = cmp.Or(own, new(ownHold))
		for _, s := range scopesOf(own.user, own.budgets) {
			if l := b.lines[s]; l != nil {
				lines = append(lines, l)
			}
		}
	}
	t.mu.Unlock()
	for _, l := range lines {
		l.sendBack(1, l.timer().Now())
	}
	b.open(0)
}

// retryLines gives each line another try, after a change of plan, prices or spend.
func (t *Tenant) retryLines() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if b := t.backlog.Load(); b != nil && len(b.lines) > 0 {
		for _, l := range slices.SortedFunc(maps.Values(b.lines), func(a, b *line) int { return cmp.Compare(a.serial, b.serial) }) {
			l.ringAt(l.timer().Now())
		}
	}
}
