package batchapi

import (
	"cmp"
	"container/heap"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math/bits"
	mathrand "math/rand/v2"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

// A provider gives no result until the whole batch ends, so tenants are batched with
// others whose backlog is of a like size.
const (
	smallBacklog  = 100
	mediumBacklog = 2000
	// suspectBatches bounds the batches in a round that search one tenant's requests for a bad one.
	suspectBatches = 4
)

// candidate is a waiting request, without its body.
type candidate struct {
	ID                   int64
	Due, Cutoff          time.Time
	Tokens, Units        int64
	Inputs, Bytes, Peers int
}

// tenantBacklog is a tenant with waiting requests in a lane.
type tenantBacklog struct {
	name     string
	backlog  int // counted up to just above mediumBacklog
	plan     scheduler.Plan
	served   float64 // tokens over weight
	next     []candidate
	last     candidate // the last that was read
	read     int
	suspects int
}

func (t *tenantBacklog) bulk() bool { return t.backlog > smallBacklog }

// backlogHeap is a heap, with the least served on top.
type backlogHeap []*tenantBacklog

func (h backlogHeap) Len() int      { return len(h) }
func (h backlogHeap) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *backlogHeap) Push(t any)   { *h = append(*h, t.(*tenantBacklog)) }
func (h backlogHeap) Less(i, j int) bool {
	return cmp.Or(cmp.Compare(h[i].served, h[j].served), cmp.Compare(h[i].backlog, h[j].backlog)) < 0
}

func (h *backlogHeap) Pop() any {
	t := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return t
}

// kind is what the requests in one batch have in common.
type kind struct {
	bulk, huge bool
	// urgency keeps a near deadline, which has its batch cancelled, from far ones.
	urgency int
	// peers and tenant are set for requests that were in a batch which was rejected whole.
	peers  int
	tenant string
}

type draft struct {
	kind

	ids   []int64
	units int64
	terms map[string]terms
}

// round is one packing of one lane. All of its drafts together are within the limits of a batch.
type round struct {
	*planner

	lane                 lane
	now                  time.Time
	room                 room
	lines, bytes, inputs int
	drafts               []*draft
	open                 map[kind]*draft
	oversize             []int64
}

func (p *planner) pack(ctx context.Context) error {
	if _, err := p.exec(ctx, `
		WITH forgotten AS (DELETE FROM {schema}.quotas WHERE expires < $1)
		DELETE FROM {schema}.parked WHERE until < now() - interval '1 day'`, p.now()); err != nil {
		return err
	}
	backlogs, err := query[struct {
		Lane    lane
		Tenant  string
		Backlog int
	}](ctx, p.Client, `
		WITH RECURSIVE t AS (
			(SELECT lane, tenant FROM {schema}.requests WHERE state = 'waiting' ORDER BY lane, tenant LIMIT 1)
			UNION ALL
			SELECT r.* FROM t, LATERAL (SELECT lane, tenant FROM {schema}.requests
				WHERE state = 'waiting' AND (lane, tenant) > (t.lane, t.tenant) ORDER BY lane, tenant LIMIT 1) r
		)
		SELECT lane, tenant, (SELECT count(*) FROM (SELECT FROM {schema}.requests
			WHERE state = 'waiting' AND lane = t.lane AND tenant = t.tenant ORDER BY due, id LIMIT $1) n)
		FROM t WHERE NOT EXISTS (SELECT FROM {schema}.parked WHERE tenant = t.tenant AND until > now())`, mediumBacklog+1)
	if err != nil {
		return err
	}
	// Lanes can share a quota, so none may always be first.
	mathrand.Shuffle(len(backlogs), func(i, j int) { backlogs[i], backlogs[j] = backlogs[j], backlogs[i] })
	var order []lane
	lanes := map[lane]backlogHeap{}
	for _, b := range backlogs {
		plan, planErr := p.cfg.Scheduler.Plan(ctx, b.Tenant)
		if planErr == nil {
			planErr = checkBudgets(b.Tenant, plan.Budgets)
		}
		if planErr != nil {
			_, parkErr := p.exec(ctx, park, p.parkArgs(b.Tenant, scheduler.ReasonNoPlan)...)
			err = errors.Join(err, planErr, parkErr)
			continue
		}
		if lanes[b.Lane] == nil {
			order = append(order, b.Lane)
		}
		lanes[b.Lane] = append(lanes[b.Lane], &tenantBacklog{name: b.Tenant, backlog: b.Backlog, plan: plan, served: p.ahead[b.Lane][b.Tenant]})
	}
	p.ahead = map[lane]map[string]float64{}
	for _, l := range order {
		r := round{planner: p, lane: l, now: p.now(), open: map[kind]*draft{}}
		if packErr := r.run(ctx, lanes[l]); packErr != nil {
			err = errors.Join(err, fmt.Errorf("%q: %w", l, packErr))
		}
	}
	return err
}

// checkBudgets fails for budgets that pass Plan.Validate but that no store takes. In a batch
// they would hold up every other tenant's requests.
func checkBudgets(tenant string, budgets []spendcap.Budget) error {
	if len(budgets) > spendcap.MaxBudgets {
		return fmt.Errorf("tenant %q: Plan.Budgets has %d budgets; the limit is %d", tenant, len(budgets), spendcap.MaxBudgets)
	}
	for i, b := range budgets {
		if !storable(b.Shared) {
			return fmt.Errorf("tenant %q: Plan.Budgets[%d].Shared is not UTF-8 without NUL", tenant, i)
		}
	}
	return nil
}

// park takes parkArgs.
const park = `
	INSERT INTO {schema}.parked VALUES ($1, $2, now() + $3 * interval '1 millisecond')
	ON CONFLICT (tenant) DO UPDATE SET reason = excluded.reason, until = excluded.until`

func (c *Client) parkArgs(tenant string, why scheduler.Reason) []any {
	return []any{tenant, int16(why), (10 * c.cfg.Poll).Milliseconds()}
}

// run is start-time fair queueing: the least served tenant gives the next request, which
// is its most urgent one.
func (r *round) run(ctx context.Context, all backlogHeap) (err error) {
	if r.room, err = r.roomIn(ctx, r.lane); err != nil {
		return err
	}
	turns := slices.Clone(all)
	heap.Init(&turns)
	// Once a request does not fit, those behind it may not take the room that it waits for.
	full := map[bool]bool{true: r.room.Sending}
	var level float64
	for len(turns) > 0 && r.lines < r.cfg.MaxLines {
		t := turns[0]
		if !full[t.bulk()] {
			if err := r.fill(ctx, t); err != nil {
				return err
			}
		}
		if full[t.bulk()] || len(t.next) == 0 {
			heap.Pop(&turns)
			continue
		}
		switch c := &t.next[0]; {
		case c.Units > r.room.Most:
			r.oversize, t.next = append(r.oversize, c.ID), t.next[1:]
			r.lines++
		case !r.fits(c, t.bulk()):
			full[true], full[t.bulk()] = true, true
		case !r.add(t, c):
			heap.Pop(&turns)
		default:
			if !full[true] {
				level = t.served
			}
			t.served += float64(c.Tokens) / weightOf(t.plan)
			t.next = t.next[1:]
			heap.Fix(&turns, 0)
		}
	}
	r.ahead[r.lane] = map[string]float64{}
	for _, t := range all {
		r.ahead[r.lane][t.name] = max(t.served-level, 0)
	}
	return r.save(ctx)
}

func (r *round) fits(c *candidate, bulk bool) bool {
	return r.room.fits(c.Units, bulk) && (r.lines == 0 || r.bytes+c.Bytes <= r.cfg.MaxBytes && r.inputs+c.Inputs <= maxBatchInputs)
}

// fill reads a tenant's next requests, in pages that grow with what it has been given.
func (r *round) fill(ctx context.Context, t *tenantBacklog) (err error) {
	if len(t.next) > 0 || t.read >= t.backlog && t.backlog <= mediumBacklog {
		return nil
	}
	if t.read == 0 {
		t.last.Due = r.now
	}
	t.next, err = query[candidate](ctx, r.Client, `
		SELECT id, due, cutoff, tokens, units, inputs, bytes, peers FROM {schema}.requests
		WHERE state = 'waiting' AND lane = $1 AND tenant = $2 AND (due, id) > ($3, $4) ORDER BY due, id LIMIT $5`,
		string(r.lane), t.name, t.last.Due, t.last.ID, min(max(t.read, 16), 1000))
	if len(t.next) > 0 {
		t.last, t.read = t.next[len(t.next)-1], t.read+len(t.next)
	}
	return err
}

// add puts a request in a draft, unless its tenant has had enough suspect ones.
func (r *round) add(t *tenantBacklog, c *candidate) bool {
	k := kind{bulk: t.bulk(), huge: t.backlog > mediumBacklog, peers: c.Peers}
	k.urgency = bits.Len64(uint64(min(max(c.Cutoff.Sub(r.now), 0), 24*time.Hour) / (3 * time.Hour)))
	if k.peers > 0 {
		k.tenant = t.name
	}
	d := r.open[k]
	if d == nil || len(d.ids) == k.peers {
		if k.peers > 0 {
			if t.suspects++; t.suspects > suspectBatches {
				return false
			}
		}
		d = &draft{kind: k, terms: map[string]terms{}}
		r.open[k], r.drafts = d, append(r.drafts, d)
	}
	d.ids, d.units, d.terms[t.name] = append(d.ids, c.ID), d.units+c.Units, terms{t.plan.Budgets, t.plan.Markup}
	r.lines, r.bytes, r.inputs, r.room.Open = r.lines+1, r.bytes+c.Bytes, r.inputs+c.Inputs, r.room.Open+c.Units
	return true
}

func (r *round) save(ctx context.Context) error {
	if len(r.oversize) > 0 {
		if _, err := r.exec(ctx, `UPDATE {schema}.requests SET due = $2, reason = $3 WHERE id = ANY ($1) AND state || '' = 'waiting'`,
			r.oversize, r.now, int16(scheduler.ReasonTooLarge)); err != nil {
			return err
		}
	}
	endpoint, _ := r.lane.split()
	for _, d := range r.drafts {
		err := r.transact(ctx, func(tx pgx.Tx) error {
			var id int64
			// The state is an expression so that rows are found by their key, whatever the statistics say.
			if err := tx.QueryRow(ctx, r.sql(`
				WITH b AS (
					INSERT INTO {schema}.batches (token, endpoint, quota, bulk, terms, packed_at, sent_at, lines, units)
					VALUES ($1, $2, $3, $4, $5, $6, $6, $7, $8) RETURNING id
				), moved AS (
					UPDATE {schema}.requests SET state = 'batched', reason = 0, batch_id = (SELECT id FROM b)
					WHERE id = ANY ($9) AND state || '' = 'waiting'
				) SELECT id FROM b`),
				rand.Text(), string(endpoint), r.lane.quota(), d.bulk, jsonText(d.terms), r.now, len(d.ids), d.units, d.ids).Scan(&id); err != nil {
				return err
			}
			_, err := r.jobs.InsertTx(ctx, tx, batchArgs{id}, &river.InsertOpts{Queue: batchQueue})
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
