package tenant

import (
	"reflect"
	"sync/atomic"
)

// recentPlans lets tenants with equal plans share one copy. Most services have a few
// tiers, so this saves memory, and the plan that a call reads is usually in the CPU's cache.
type recentPlans struct {
	plans [8]atomic.Pointer[Plan]
	added atomic.Uint32
}

// share returns a recent plan that equals p, or else remembers p and returns it.
func (r *recentPlans) share(p *Plan) *Plan {
	for i := range r.plans {
		if known := r.plans[i].Load(); known != nil && known.Weight == p.Weight && known.Limits == p.Limits && reflect.DeepEqual(known, p) {
			return known
		}
	}
	r.plans[r.added.Add(1)%uint32(len(r.plans))].Store(p)
	return p
}
