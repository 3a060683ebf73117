package route

import (
	"time"

	"github.com/llmsched/llmsched/internal/timeline"
)

const (
	// enoughSilence is how many calls in a row must go unanswered.
	enoughSilence = 3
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
	slow time.Duration // about the longest that recent answers took; 0 before the first

	// These are of the calls that have started since the last answer.
	after             uint64 // the last seat given before it
	calls, abandoned  int
	first, last       timeline.Instant
	tenant            string
	concernsEverybody bool
}

func (s *silence) begin(tenant string, now timeline.Instant) {
	if s.calls == 0 {
		s.first, s.tenant, s.concernsEverybody = now, tenant, false
	}
	s.calls, s.last, s.concernsEverybody = s.calls+1, now, s.concernsEverybody || tenant != s.tenant
}

// repels reports whether the tenant's next call would do better elsewhere.
func (s *silence) repels(tenant string, patience time.Duration, now timeline.Instant) bool {
	return s.calls >= enoughSilence && (s.abandoned >= enoughSilence || now.Sub(s.first) >= patience) &&
		(s.concernsEverybody || tenant == s.tenant) && now.Sub(s.last) < probeSilenceEvery
}

// patience returns how long the member may be quiet. One that has yet to answer is
// judged by its pool.
func (m *member) patience() time.Duration {
	slow := m.silence.slow
	if slow == 0 {
		if slow = m.home.Load().slowAnswer; slow == 0 {
			return blindPatience
		}
	}
	return max(3*slow, leastPatience)
}

// hear notes a call's first sign of life. Only output says how long answers take.
func (m *member) hear(seat *Seat, output bool, now timeline.Instant) {
	if seat.heard {
		return
	}
	s := &m.silence
	seat.heard, s.after, s.calls, s.abandoned = true, m.seats, 0, 0
	if output {
		s.slow = max(now.Sub(seat.given), s.slow-s.slow/32, 1)
		m.home.Load().slowAnswer = s.slow
	}
}

// miss notes the end of a call that showed no sign of life. It says nothing if the
// call was given up sooner than an answer could be expected.
func (m *member) miss(seat *Seat, timedOut bool, now timeline.Instant) {
	s, waited := &m.silence, now.Sub(seat.given)
	switch {
	case seat.heard || seat.number <= s.after:
	case timedOut && waited > s.slow || waited >= m.patience():
		s.abandoned++
	default:
		s.calls--
	}
}
