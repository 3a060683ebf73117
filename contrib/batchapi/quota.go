package batchapi

import (
	"cmp"
	"context"
	"math"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// A lane holds the requests that may share a batch: at OpenAI those for one endpoint and
// model, and at Anthropic all.
type lane string

func laneOf(e Endpoint, model string) lane {
	if e == AnthropicMessages {
		return lane(e)
	}
	return lane(string(e) + " " + model)
}

func (l lane) split() (_ Endpoint, model string) {
	e, model, _ := strings.Cut(string(l), " ")
	return Endpoint(e), model
}

// quota names the provider's queue that the lane's batches wait in.
func (l lane) quota() string {
	e, model := l.split()
	return e.provider() + " " + model
}

// room is how a provider's queue stands, in its own units.
type room struct {
	Open int64
	// Limit is what may be open now, and Most what the provider would ever take.
	Limit, Most int64
	// Sending says that a bulk batch has yet to be sent, so that another would only wait.
	Sending bool
}

const unlimited = math.MaxInt64 / 2

func (c *Client) roomIn(ctx context.Context, l lane) (room, error) {
	rooms, err := query[room](ctx, c, `
		SELECT coalesce(sum(units), 0)::bigint,
			coalesce((SELECT learned FROM {schema}.quotas WHERE quota = $1), 0),
			coalesce((SELECT stated FROM {schema}.quotas WHERE quota = $1), 0),
			coalesce(bool_or(bulk AND state IN ('reserving', 'ready')), false)
		FROM {schema}.batches WHERE quota = $1 AND state <> 'closing'`, l.quota())
	if err != nil {
		return room{}, err
	}
	r, typed := rooms[0], c.cfg.QueueRequests
	if e, model := l.split(); e != AnthropicMessages {
		typed = c.cfg.QueueTokens[model]
	}
	r.Most = min(cmp.Or(r.Most, unlimited), cmp.Or(typed, unlimited))
	r.Limit = min(cmp.Or(r.Limit, unlimited), r.Most)
	return r, nil
}

// fits keeps a tenth of the queue for tenants with little to send. An empty queue takes
// any one request, so that a limit which was guessed too low is tested.
func (r *room) fits(units int64, bulk bool) bool {
	limit := r.Limit
	if bulk {
		limit -= limit / 10
	}
	return r.Open == 0 || r.Open+units <= limit
}

// How long a limit is believed. Then it is tested again, at the cost of a failed batch. A guess
// may come from a passing 429, and if it lasted, a night's work would run live.
const (
	statedFor  = 24 * time.Hour
	guessedFor = time.Hour
)

// noteFull learns from a batch that the provider had no room for. The limit that it states
// serves if that explains the failure. Otherwise others use the queue too, and the limit is
// put between what it took of ours and what it would not.
func (b *batch) noteFull(w *pgx.Batch, stated int64) {
	w.Queue(b.sql(`
		INSERT INTO {schema}.quotas (quota, learned, stated, expires)
		SELECT $1, CASE WHEN explained THEN $3 ELSE greatest(open + $2 / 2, 1) END, $3,
			CASE WHEN explained THEN $4::timestamptz ELSE $6::timestamptz END
		FROM (SELECT coalesce(sum(units), 0)::bigint AS open, $2::bigint, $3::bigint
			FROM {schema}.batches WHERE quota = $1 AND state IN ('creating', 'running') AND id <> $5) others,
			LATERAL (SELECT $3 > 0 AND $3 < open + $2 AS explained) e
		ON CONFLICT (quota) DO UPDATE SET learned = excluded.learned, stated = excluded.stated, expires = excluded.expires`),
		b.Quota, b.Units, stated, b.now().Add(statedFor), b.ID, b.now().Add(guessedFor))
}

// noteTaken raises a guessed limit by half of a batch that went through.
func (b *batch) noteTaken(w *pgx.Batch) {
	w.Queue(b.sql(`UPDATE {schema}.quotas SET learned = least(learned + $2, nullif(stated, 0)) WHERE quota = $1`), b.Quota, 1+b.Units/2)
}
