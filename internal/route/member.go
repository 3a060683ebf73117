package route

import (
	"sync/atomic"
	"time"

	"github.com/llmsched/llmsched/breaker"
	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/throttle"
)

// pauseNews is how much a pause must grow to be reported again. A burst of 429s
// is one pause.
const pauseNews = 250 * time.Millisecond

// member is one provider quota. Its home's lock guards it.
type member struct {
	route *Route // that it is named after
	// home is the route whose queues feed it: that one, or a pool. It changes under both their locks.
	home atomic.Pointer[Route]
	membership

	throttle       *throttle.Throttle
	breaker        *breaker.Provider
	freeCacheReads bool

	seats       uint64           // given so far, which orders them
	outOfCredit bool             // why the breaker is open
	pausedUntil timeline.Instant // as last reported
	tierPaused  [tiers]timeline.Instant
	news        News
	retries     retryBudget
	evidence    evidence
	silence     silence
	shedding    shedding
}

// News is what an operation changed on a member's breaker or pause. The caller reports
// it once the lock is released.
type News struct {
	Route *Route
	// Tenant is set if the change binds that tenant alone.
	Tenant string
	// OthersWell says that other tenants have succeeded since that one began to fail.
	OthersWell     bool
	BreakerChanged bool
	Breaker        breaker.State
	// PausedFor is above 0 if a pause began or grew.
	PausedFor time.Duration
}

func (n News) stranding() bool {
	return n.BreakerChanged && n.Breaker == breaker.Open || n.PausedFor >= time.Second
}

func newMember(r *Route, limits throttle.Config, config breaker.ProviderConfig) (m *member, err error) {
	m = &member{route: r, freeCacheReads: limits.FreeCacheReads}
	m.home.Store(r)
	limits.Clock, config.Clock = r.clock, r.clock
	config.OnChange = func(change breaker.Change) {
		m.outOfCredit = m.outOfCredit && change.To != breaker.Closed
		m.news = News{Route: r, BreakerChanged: true, Breaker: change.To}
	}
	if m.throttle, err = throttle.New(limits); err != nil {
		return nil, err
	}
	m.breaker, err = breaker.NewProvider(config)
	return m, err
}

// lock takes the lock of the member's home, and returns that route and its time.
func (m *member) lock(now timeline.Instant) (*Route, timeline.Instant) {
	for {
		home := m.home.Load()
		if now = home.lock(now); m.home.Load() == home {
			return home, now
		}
		home.mu.Unlock()
	}
}

func (m *member) obstacleTo(a *Ask, now timeline.Instant) Obstacle {
	wait := m.throttle.Check(a.forThrottle())
	if wait.Reason == throttle.TooLarge {
		return Obstacle{Reason: TooLarge, binds: theCall}
	}
	own := m.evidence.obstacleTo(a.Tenant, now)
	if down := m.breaker.Status().RetryAfter; down > 0 {
		o := Obstacle{Reason: Down, Recheck: max(down, own.Recheck)}
		if m.outOfCredit {
			o.Reason = OutOfCredit
		}
		return o
	}
	if own.Reason != None {
		return own
	}
	if left := m.tierPaused[a.Tier].Sub(now); a.Tier != Standard && left > 0 {
		return Obstacle{Reason: Paused, Recheck: left, atLeast: left, binds: theCall}
	}
	o := Obstacle{Recheck: wait.For, atLeast: wait.AtLeast, Silent: m.repels(a.Tenant, now)}
	switch wait.Reason {
	case throttle.None:
	case throttle.Slots:
		o.Reason = Slots
	case throttle.Paused:
		o.Reason, o.pausedFor = Paused, m.throttle.PausedFor()
	default:
		o.Reason = Quota
	}
	return o
}

func (m *member) isNewPause(d time.Duration, now timeline.Instant) bool {
	return d > 0 && (m.pausedUntil <= now || now.Add(d) >= m.pausedUntil.Add(pauseNews))
}

// takeNews returns what has changed. If that may block queued calls, each one that has a
// fallback is asked to try it.
func (m *member) takeNews(mayBePaused bool, now timeline.Instant) (news News) {
	if mayBePaused {
		if d := m.throttle.PausedFor(); m.isNewPause(d, now) {
			m.pausedUntil, m.news.PausedFor, m.news.Route, m.news.Tenant = now.Add(d), d, m.route, ""
		}
	}
	if m.news.Route == nil {
		return News{}
	}
	news, m.news = m.news, News{}
	if home := m.home.Load(); news.stranding() && !home.table.cfg.Force {
		home.diverting = home.movable.Front()
	}
	return news
}
