package tenant

import (
	"github.com/llmsched/llmsched/internal/agenda"
	"github.com/llmsched/llmsched/internal/timeline"
)

// Lessee is a running attempt.
type Lessee interface {
	// Lapse is called when the lease runs out. It must not block or run a user's code.
	Lapse(now timeline.Instant)
}

// Lease times a running attempt. Its shard's lock guards it.
type Lease struct {
	alarm  agenda.Alarm[*Lease]
	lessee Lessee
}

// StartLease counts an attempt as running until EndLease, and has it lapse at the given time.
func (t *Tenant) StartLease(l *Lease, lessee Lessee, ends timeline.Instant) {
	s := t.shard
	s.mu.Lock()
	defer s.mu.Unlock()
	t.running++
	l.lessee = lessee
	s.leases.Set(&l.alarm, ends, l)
	s.watchLocked()
}

// EndLease follows StartLease, whether or not the lease has lapsed.
func (t *Tenant) EndLease(l *Lease) {
	t.shard.mu.Lock()
	defer t.shard.mu.Unlock()
	t.running--
	t.shard.leases.Clear(&l.alarm)
}

func (s *shard) watchLocked() {
	if next := s.leases.Next(); next < s.alarmAt {
		s.alarmAt = next
		s.table.cfg.Timer.Set(&s.alarm, next, s)
	}
}

// Ring lapses one lease. It implements timer.Handler.
func (s *shard) Ring(now timeline.Instant) {
	var lessee Lessee
	s.mu.Lock()
	if s.leases.Next() <= now {
		lessee = s.leases.Pop().lessee
	}
	s.alarmAt = timeline.Never
	s.watchLocked()
	s.mu.Unlock()
	if lessee != nil {
		lessee.Lapse(now)
	}
}
