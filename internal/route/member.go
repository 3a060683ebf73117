package route

import (
	"time"

	"github.com/llmsched/llmsched/breaker"
	"github.com/llmsched/llmsched/internal/failure"
	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/throttle"
)

// pauseNews is how much a pause must grow to be reported again. A burst of 429s
// is one pause.
const pauseNews = 250 * time.Millisecond

// member is one provider quota. Its route's lock guards it.
type member struct {
	throttle       *throttle.Throttle
	breaker        *breaker.Provider
	freeCacheReads bool

	outOfCredit bool             // why the breaker is open
	pausedUntil timeline.Instant // as last reported
	news        News
	retries     retryBudget
	witnesses   witnesses
}

// News is what an operation changed on a route, for the caller to report.
type News struct {
	BreakerChanged bool
	Breaker        breaker.State
	// PausedFor is above 0 if a pause began or grew.
	PausedFor time.Duration
}

func (n News) stranding() bool {
	return n.BreakerChanged && n.Breaker == breaker.Open || n.PausedFor >= time.Second
}

func newMember(clock *timeline.Step, limits throttle.Config, config breaker.ProviderConfig) (m *member, err error) {
	m = &member{freeCacheReads: limits.FreeCacheReads}
	limits.Clock, config.Clock = clock, clock
	config.OnChange = func(change breaker.Change) {
		m.outOfCredit = m.outOfCredit && change.To != breaker.Closed
		m.news = News{BreakerChanged: true, Breaker: change.To}
	}
	if m.throttle, err = throttle.New(limits); err != nil {
		return nil, err
	}
	m.breaker, err = breaker.NewProvider(config)
	return m, err
}

func (m *member) obstacleTo(call Call) Obstacle {
	wait := m.throttle.Check(call.forThrottle())
	if wait.Reason == throttle.TooLarge {
		return Obstacle{Reason: TooLarge}
	}
	if down := m.breaker.Status().RetryAfter; down > 0 {
		if m.outOfCredit {
			return Obstacle{Reason: OutOfCredit, Recheck: down}
		}
		return Obstacle{Reason: Down, Recheck: down}
	}
	o := Obstacle{Recheck: wait.For, atLeast: wait.AtLeast}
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

func (m *member) takeNews(mayBePaused bool, now timeline.Instant) (news News) {
	if m.news.BreakerChanged {
		news, m.news = m.news, News{}
	}
	if mayBePaused {
		if d := m.throttle.PausedFor(); m.isNewPause(d, now) {
			m.pausedUntil, news.PausedFor = now.Add(d), d
		}
	}
	return news
}

// judge tells the breaker how an attempt ended, and settles unclear blame. The
// breaker counts calls, so an attempt that will be repeated counts only as a probe.
func (m *member) judge(hold *breaker.Hold, end *Ending, now timeline.Instant) failure.Blame {
	defer hold.Cancel()
	switch end.Blame {
	case failure.Success:
		hold.Settle(breaker.Success)
		m.witnesses.record(now, end.Tenant, false)
		m.retries.earn()
	case failure.Provider:
		m.witnesses.record(now, end.Tenant, true)
		if !end.Repeating || hold.Probe() {
			hold.Settle(breaker.Failure)
		}
	case failure.Account:
		m.breaker.Trip()
		m.outOfCredit = true
	case failure.Unclear:
		if m.witnesses.record(now, end.Tenant, true); !m.witnesses.othersFailing(now, end.Tenant) {
			return failure.Tenant
		}
	case failure.Nobody, failure.Tenant:
	}
	return end.Blame
}
