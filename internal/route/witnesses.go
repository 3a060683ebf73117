package route

import (
	"time"

	"github.com/llmsched/llmsched/internal/timeline"
)

const witnessMemory = 30 * time.Second

// witnesses remembers how the latest calls of a few tenants ended on one member,
// for errors that do not say whose fault they are. Each tenant has one voice,
// however many calls it makes.
type witnesses struct {
	latest     [8]witness
	watchUntil timeline.Instant
}

type witness struct {
	tenant string
	until  timeline.Instant
	failed bool
}

// record notes how a tenant's call ended. It does nothing on a healthy route.
func (w *witnesses) record(now timeline.Instant, tenant string, failed bool) {
	if failed {
		w.watchUntil = now.Add(witnessMemory)
	} else if now >= w.watchUntil {
		return
	}
	slot := &w.latest[0]
	for i := range w.latest {
		other := &w.latest[i]
		if other.tenant == tenant {
			slot = other
			break
		}
		if other.until < slot.until {
			slot = other
		}
	}
	*slot = witness{tenant: tenant, until: now.Add(witnessMemory), failed: failed}
}

// othersFailing reports whether most other tenants heard from lately have failed.
func (w *witnesses) othersFailing(now timeline.Instant, tenant string) bool {
	lead := 0
	for _, other := range w.latest {
		switch {
		case other.tenant == tenant || now >= other.until:
		case other.failed:
			lead++
		default:
			lead--
		}
	}
	return lead > 0
}
