package statuspage

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/llmsched/llmsched/breaker"
	"github.com/llmsched/llmsched/scheduler"
)

// shareAbove is the number of tenants above which viewers share a ranking.
const shareAbove = 1000

type order string

const (
	byWait   order = "wait"
	byQueue  order = "queue"
	byTokens order = "tokens"
)

// orders give each tenant a rank. The highest come first.
var orders = map[order]func(*scheduler.TenantStatus) int64{
	byWait:   trouble,
	byQueue:  func(t *scheduler.TenantStatus) int64 { return int64(t.Queued) },
	byTokens: func(t *scheduler.TenantStatus) int64 { return t.RecentTokens },
}

func trouble(t *scheduler.TenantStatus) int64 {
	if t.Queued > 0 || t.Paused || t.Expired > 0 || t.Breaker.State != breaker.Closed {
		return 1 + int64(t.OldestAge)
	}
	return 0
}

// top keeps the first n of the values offered to it, in time that hardly grows with n.
type top[T any] struct {
	n       int
	compare func(a, b *T) int
	kept    []T
	trimmed bool // kept[n-1] is the one to beat
}

func (t *top[T]) offer(value *T) {
	if t.trimmed && t.compare(value, &t.kept[t.n-1]) >= 0 {
		return
	}
	if t.kept = append(t.kept, *value); len(t.kept) == 2*t.n {
		t.kept, t.trimmed = t.sorted(), true
	}
}

func (t *top[T]) sorted() []T {
	slices.SortFunc(t.kept, func(a, b T) int { return t.compare(&a, &b) })
	return t.kept[:min(len(t.kept), t.n)]
}

// ranking is the result of one pass over all tenants. It never changes.
type ranking struct {
	first          map[order][]scheduler.TenantStatus
	tokens, weight float64 // of the active tenants
	longestQueue   int
}

func active(t *scheduler.TenantStatus) bool {
	return t.RecentTokens > 0 || t.Queued > 0 || t.Running > 0
}

func rankTenants(s *scheduler.Scheduler, rows int) *ranking {
	c := &ranking{first: make(map[order][]scheduler.TenantStatus)}
	names := []order{byWait, byQueue, byTokens}
	tops := make([]top[scheduler.TenantStatus], len(names))
	for i, name := range names {
		rank := orders[name]
		tops[i] = top[scheduler.TenantStatus]{n: rows, compare: func(a, b *scheduler.TenantStatus) int {
			return cmp.Or(cmp.Compare(rank(b), rank(a)), cmp.Compare(b.RecentTokens, a.RecentTokens), cmp.Compare(a.Name, b.Name))
		}}
	}
	var t scheduler.TenantStatus // outside the loop, so that it is allocated once
	for t = range s.Tenants() {
		for i := range tops {
			tops[i].offer(&t)
		}
		if active(&t) {
			c.tokens, c.weight = c.tokens+float64(t.RecentTokens), c.weight+t.Weight
		}
		c.longestQueue = max(c.longestQueue, t.Queued)
	}
	for i, name := range names {
		c.first[name] = tops[i].sorted()
	}
	return c
}

type rankingCache struct {
	mu    sync.Mutex
	last  *ranking
	taken time.Time
}

func (c *rankingCache) get(s *scheduler.Scheduler, rows int, maxAge time.Duration) *ranking {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.last == nil || time.Since(c.taken) >= maxAge {
		c.last = rankTenants(s, rows)
		c.taken = time.Now()
	}
	return c.last
}
