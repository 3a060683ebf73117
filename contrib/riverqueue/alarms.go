package riverqueue

import (
	"container/heap"
	"iter"
	"time"
)

// alarm is when a backlog's next job is due.
type alarm struct {
	at    time.Time
	place int // in alarms, from 1; 0 when not set
}

// alarms is a heap of backlogs, earliest alarm first.
type alarms []*backlog

// set keeps an earlier alarm, if b has one.
func (a *alarms) set(b *backlog, delayMS int64) {
	if at := time.Now().Add(time.Duration(delayMS) * time.Millisecond); b.alarm.place == 0 || at.Before(b.alarm.at) {
		a.clear(b)
		b.alarm.at = at
		heap.Push(a, b)
	}
}

func (a *alarms) clear(b *backlog) {
	if b.alarm.place != 0 {
		heap.Remove(a, b.alarm.place-1)
	}
}

func (a *alarms) due() iter.Seq[*backlog] {
	return func(yield func(*backlog) bool) {
		for now := time.Now(); len(*a) > 0 && !(*a)[0].alarm.at.After(now); {
			if !yield(heap.Pop(a).(*backlog)) {
				return
			}
		}
	}
}

func (a alarms) Len() int           { return len(a) }
func (a alarms) Less(i, j int) bool { return a[i].alarm.at.Before(a[j].alarm.at) }

func (a alarms) Swap(i, j int) {
	a[i], a[j] = a[j], a[i]
	a[i].alarm.place, a[j].alarm.place = i+1, j+1
}

func (a *alarms) Push(x any) {
	b := x.(*backlog)
	*a = append(*a, b)
	b.alarm.place = len(*a)
}

func (a *alarms) Pop() any {
	last := len(*a) - 1
	b := (*a)[last]
	(*a)[last], *a, b.alarm.place = nil, (*a)[:last], 0
	return b
}
