package route

import (
	"slices"
	"time"

	"github.com/llmsched/llmsched/internal/timeline"
)

const (
	// enoughSilence is how many calls in a row must be overdue.
	enoughSilence = 3
	maxUnanswered = 32
	leastPatience = 5 * time.Second
	// blindPatience applies until an answer has shown how long they take.
	blindPatience = 2 * time.Minute
	// probeSilenceEvery spaces the calls that are risked on a silent member.
	probeSilenceEvery = 30 * time.Second
)

// silence notices a member that takes calls and answers none. It refuses nothing and
// cuts nothing off, since a healthy model may think for minutes: it only sends new
// calls elsewhere, if they have somewhere to go.
type silence struct {
	// slow is about the time within which three answers in four come; 0 before the first.
	slow time.Duration
	// calls holds the oldest of those that started after every one that has been answered.
	calls []unanswered
	last  timeline.Instant // when the latest call started
}

type unanswered struct {
	seat      uint64
	since     timeline.Instant
	tenant    string
	abandoned bool
}

func (s *silence) begin(seat uint64, tenant string, now timeline.Instant) {
	call := unanswered{seat: seat, since: now, tenant: tenant}
	if s.last = now; len(s.calls) < maxUnanswered {
		s.calls = append(s.calls, call)
	} else if !slices.ContainsFunc(s.calls, func(c unanswered) bool { return c.tenant != s.calls[0].tenant }) && tenant != s.calls[0].tenant {
		s.calls[maxUnanswered-1] = call // a second tenant can show that the member is silent for all
	}
}

// overdue reports whether enough calls have gone unanswered to call the member silent,
// and whether they are several tenants' (witnessed) or the returned tenant's alone.
func (m *member) overdue(now timeline.Instant) (tenant string, silent, witnessed bool) {
	if len(m.silence.calls) < enoughSilence {
		return "", false, false
	}
	count, patience := 0, m.patience()
	for _, c := range m.silence.calls {
		if !c.abandoned && now.Sub(c.since) < patience {
			continue
		}
		witnessed = witnessed || count > 0 && c.tenant != tenant
		count, tenant = count+1, c.tenant
	}
	return tenant, count >= enoughSilence, witnessed
}

// repels reports whether the tenant's next call would do better elsewhere.
func (m *member) repels(tenant string, now timeline.Instant) bool {
	whose, silent, witnessed := m.overdue(now)
	return silent && (witnessed || whose == tenant) && now.Sub(m.silence.last) < probeSilenceEvery
}

// patience returns how long a call may go unanswered. A member that has yet to answer
// is judged by its pool.
func (m *member) patience() time.Duration {
	slow := m.silence.slow
	if slow == 0 {
		if slow = m.home.Load().slowAnswer; slow == 0 {
			return blindPatience
		}
	}
	return 2 * slow
}

// hear notes a call's first sign of life. Only output says how long answers take.
func (m *member) hear(seat *Seat, output bool, now timeline.Instant) {
	if seat.heard {
		return
	}
	seat.heard = true
	s, took := &m.silence, now.Sub(seat.given)
	if output {
		_, falseAlarm, _ := m.overdue(now)
		switch {
		case s.slow == 0 || falseAlarm && took > s.slow:
			s.slow = took
		case took > s.slow:
			s.slow = min(took, s.slow+s.slow/4)
		default:
			s.slow -= s.slow / 14
		}
		s.slow = max(s.slow, leastPatience/2)
		m.home.Load().slowAnswer = s.slow
	}
	s.calls = slices.DeleteFunc(s.calls, func(c unanswered) bool { return c.seat <= seat.number })
}

// miss notes the end of a call that showed no sign of life. It says nothing if the
// call was given up sooner than an answer could be expected.
func (m *member) miss(seat *Seat, timedOut bool, now timeline.Instant) {
	s, waited := &m.silence, now.Sub(seat.given)
	switch i := slices.IndexFunc(s.calls, func(c unanswered) bool { return c.seat == seat.number }); {
	case i < 0:
	case timedOut && waited > s.slow || waited >= m.patience():
		s.calls[i].abandoned = true
	default:
		s.calls = slices.Delete(s.calls, i, i+1)
	}
}
