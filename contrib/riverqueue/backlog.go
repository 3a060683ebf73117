package riverqueue

import (
	"context"
	"time"

	"github.com/llmsched/llmsched/fairqueue"
)

// A tenant's read-ahead doubles while it is served quickly, and halves otherwise.
const (
	minDepth, maxDepth = 4, 512
	quickRefill        = 250 * time.Millisecond
	// maxRefill is how many tenants one statement reads for.
	maxRefill = 1000
)

// backlog is what a line knows of one tenant's waiting jobs.
type backlog struct {
	tenant string
	queued int64
	// weight comes from the tenant's first job until its plan has been read.
	weight  float64
	weighed bool

	prechecked   bool // none of its jobs is released before that
	blockedUntil time.Time
	blockedBy    int64 // a job
	leased       bool  // a watcher is to renew the block or end it

	heads  map[int64]fairqueue.Ticket[int64] // the jobs in the line's fair queue
	chosen map[int64]bool                    // popped, but still pending
	more   bool                              // the database may have others that are ready
	depth  int
	read   time.Time
	alarm  alarm // set while its next job is scheduled for later
}

func newBacklog(tenant string) *backlog {
	return &backlog{tenant: tenant, depth: minDepth, heads: map[int64]fairqueue.Ticket[int64]{}, chosen: map[int64]bool{}}
}

func (b *backlog) choose(id int64) {
	delete(b.heads, id)
	b.chosen[id] = true
}

// beginRead returns how many of the tenant's first pending jobs to read.
func (b *backlog) beginRead() int {
	if time.Since(b.read) < quickRefill {
		b.depth = min(2*b.depth, maxDepth)
	} else {
		b.depth = max(b.depth/2, minDepth)
	}
	b.read, b.more = time.Now(), false
	return len(b.chosen) + b.depth
}

func (l *line) noteIfLow(b *backlog) {
	if b.more && len(b.heads) <= b.depth/2 {
		l.stale[b.tenant] = b
	}
}

// refill reads the next jobs of the tenants that are running low.
func (l *line) refill(ctx context.Context, db session) error {
	if len(l.stale) == 0 {
		return nil
	}
	var tenants []string
	var counts []int
	type part struct {
		backlog *backlog
		retry   bool
	}
	missing := map[part]int{}
	for tenant, b := range l.stale {
		count := b.beginRead()
		missing[part{b, true}], missing[part{b, false}] = count, count
		tenants, counts = append(tenants, tenant), append(counts, count)
		if delete(l.stale, tenant); len(tenants) == maxRefill {
			break
		}
	}
	heads, err := db.heads(ctx, l.name, tenants, counts)
	if err != nil {
		return err
	}
	for _, h := range heads {
		b := l.backlogs[h.Tenant]
		if h.DelayMS > 0 {
			l.alarms.set(b, h.DelayMS)
			continue
		}
		missing[part{b, h.Retry}]--
		b.more = b.more || missing[part{b, h.Retry}] == 0
		if err := l.add(b, h); err != nil {
			return err
		}
	}
	return nil
}

func (l *line) add(b *backlog, h head) (err error) {
	if _, known := b.heads[h.ID]; known || b.chosen[h.ID] {
		return nil
	}
	if !b.weighed {
		b.weight, b.weighed = h.Weight, true
	}
	b.heads[h.ID], err = l.order.Push(fairqueue.Job[int64]{Tenant: b.tenant, Tokens: h.Tokens, Value: h.ID})
	if !b.prechecked && len(b.heads) == 1 {
		l.toCheck[b.tenant] = b
	}
	l.park(b)
	return err
}
