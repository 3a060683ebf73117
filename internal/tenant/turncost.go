package tenant

import (
	"cmp"
	"sync/atomic"
)

// mean is a moving average of turns' costs, plus one so that the zero value is none.
// An update that loses a race is dropped, which an estimate can afford.
type mean struct{ value atomic.Int64 }

func (m *mean) add(cost int64) {
	was := cmp.Or(m.value.Load(), cost+1)
	m.value.Store(was + (cost+1-was)/4)
}

// CountTurn notes what a turn cost by the caller's own measure.
func (t *Tenant) CountTurn(cost int64) {
	t.ensureExtras().turnCost.add(cost)
	t.shard.table.turnCost.add(cost)
}

// ExpectedTurn returns what the tenant's recent turns cost or, before its first, those
// of all tenants. It is negative if there has been none. It takes no lock.
func (t *Tenant) ExpectedTurn() int64 {
	var own int64
	if x := t.extras.Load(); x != nil {
		own = x.turnCost.value.Load()
	}
	return cmp.Or(own, t.shard.table.turnCost.value.Load()) - 1
}
