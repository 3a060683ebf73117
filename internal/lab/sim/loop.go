package sim

import (
	"container/heap"
	"time"

	"github.com/benbjohnson/clock"
)

// epoch is the wall time at which every simulation starts.
var epoch = time.Date(2026, time.January, 5, 9, 0, 0, 0, time.UTC)

type event struct {
	at    time.Duration
	order uint64 // events at one time run in the order they were asked for
	run   func()
}

type events []event

func (e events) Len() int      { return len(e) }
func (e events) Swap(i, j int) { e[i], e[j] = e[j], e[i] }
func (e events) Less(i, j int) bool {
	return e[i].at < e[j].at || e[i].at == e[j].at && e[i].order < e[j].order
}

// The loop grows and shrinks the slice itself and calls only heap.Fix, which
// saves boxing every event.
func (events) Push(any) {}
func (events) Pop() any { return nil }

// loop is virtual time, and a timeline.Driver. It has no timers: the embedded
// Clock is nil, so that code which wants one fails loudly.
type loop struct {
	clock.Clock

	now     time.Duration
	asked   uint64
	pending events
}

func (l *loop) Now() time.Time                  { return epoch.Add(l.now) }
func (l *loop) Since(t time.Time) time.Duration { return l.Now().Sub(t) }
func (l *loop) Until(t time.Time) time.Duration { return t.Sub(l.Now()) }

// WakeAfter runs wake from the loop, d from now.
func (l *loop) WakeAfter(d time.Duration, wake func()) {
	l.asked++
	l.pending = append(l.pending, event{l.now + min(max(d, 0), forever-l.now), l.asked, wake})
	heap.Fix(&l.pending, len(l.pending)-1)
}

// step runs the next event, unless there is none before the time limit.
func (l *loop) step(limit time.Duration) bool {
	if len(l.pending) == 0 || l.pending[0].at >= limit {
		return false
	}
	next, last := l.pending[0], len(l.pending)-1
	l.pending[0], l.pending[last] = l.pending[last], event{}
	if l.pending = l.pending[:last]; last > 0 {
		heap.Fix(&l.pending, 0)
	}
	l.now = next.at
	next.run()
	return true
}
