package spendcap

import "strings"

// Other is the name under which totals group the models, tags or tenants that are too
// many to list one by one. Their cost still counts in full.
const Other = "(other)"

// Limits on what is totalled in memory for one tenant and date.
const (
	maxModels  = 256
	maxTagRows = 1024 // distinct triples of model, tag key and tag value
)

// day is one date of an account. Only tenants' days have rows.
type day struct {
	Standing

	date Date
	// charged is set by the first charge, even one of 0, and named by the first row.
	charged, named bool
	model          string
	first          tally // the row of model
	more           *rows
}

type rows struct {
	tallies      map[rowKey]*tally
	models, tags int
	users        map[string]*breakdown
	usersLeftOut bool
}

type tag struct{ key, value string }

// rowKey with no tag counts all of a model's calls; with a tag, those that bear it.
type rowKey struct {
	model string
	tag   tag
}

type tally struct {
	calls, estimated, unpriced, refused int64
	usage                               Usage
	cost                                Money
}

func (d *day) empty() bool { return !d.charged && !d.named && d.Held == 0 }

// count adds t to the model's row and to a row for each tag.
func (d *day) count(model string, tags []tag, t *tally) {
	if !d.named {
		d.named, d.model = true, model
	}
	if d.model == model {
		d.first.add(t)
	} else {
		d.row(rowKey{model: model}).add(t)
	}
	for _, tag := range tags {
		d.row(rowKey{model, tag}).add(t)
	}
}

func (d *day) rows() *rows {
	if d.more == nil {
		d.more = &rows{models: 1}
	}
	return d.more
}

// row finds or makes a row. Rows are never removed, so a key that was folded
// into Other once always is, and a correction finds the row that was charged.
func (d *day) row(k rowKey) *tally {
	r := d.rows()
	if r.tallies == nil {
		r.tallies = make(map[rowKey]*tally)
	}
	if t := r.tallies[k]; t != nil {
		return t
	}
	k = r.fold(k)
	if t := r.tallies[k]; t != nil {
		return t
	}
	if k.tag.key == "" {
		r.models++
	} else {
		r.tags++
	}
	t := new(tally)
	r.tallies[rowKey{strings.Clone(k.model), tag{strings.Clone(k.tag.key), strings.Clone(k.tag.value)}}] = t
	return t
}

// fold gives up a tag's value first, and its key and model only at twice the limit.
func (r *rows) fold(k rowKey) rowKey {
	if k.tag.key == "" {
		if r.models >= maxModels && k.model != "" {
			k.model = Other
		}
		return k
	}
	if r.tags < maxTagRows {
		return k
	}
	k.tag.value = Other
	if r.tags < 2*maxTagRows || r.tallies[k] != nil {
		return k
	}
	return rowKey{Other, tag{Other, Other}}
}

func (d *day) summarize(tenant string, q *Query, s *summary) {
	if !q.covers(d.date) {
		return
	}
	if q.User != "" {
		d.summarizeUser(q, s)
		return
	}
	if k := (rowKey{model: d.model}); q.selectsRow(k) {
		s.add(tenant, d.date, k, &d.first)
	}
	if d.more == nil {
		return
	}
	for k, t := range d.more.tallies {
		if q.selectsRow(k) {
			s.add(tenant, d.date, k, t)
		}
	}
}

// add reports whether the cost was in range. Sums stop at their bounds.
func (t *tally) add(u *tally) (ok bool) {
	t.calls += u.calls
	t.estimated += u.estimated
	t.unpriced += u.unpriced
	t.refused += u.refused
	t.usage = Usage{
		clampedAdd(t.usage.Input, u.usage.Input), clampedAdd(t.usage.CacheRead, u.usage.CacheRead),
		clampedAdd(t.usage.CacheWrite, u.usage.CacheWrite), clampedAdd(t.usage.Output, u.usage.Output),
	}
	t.cost, ok = add(t.cost, u.cost)
	return ok
}

func (t tally) negated() tally {
	u := t.usage
	return tally{-t.calls, -t.estimated, -t.unpriced, -t.refused, Usage{-u.Input, -u.CacheRead, -u.CacheWrite, -u.Output}, -t.cost}
}

func tallyOf(u Usage, cost Money, outcome Outcome, estimated, unpriced bool) tally {
	return tally{calls: one(outcome != Adjusted), estimated: one(estimated), unpriced: one(unpriced), usage: u, cost: cost}
}

func one(b bool) int64 {
	if b {
		return 1
	}
	return 0
}
