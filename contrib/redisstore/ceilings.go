package redisstore

import (
	"context"
	"fmt"
	"math"
	"math/big"
	"time"

	"github.com/llmsched/llmsched/admission"
)

var (
	takeScript    = newScript("clock", "meter", "ceilings", "judge", "take")
	previewScript = newScript("clock", "meter", "ceilings", "judge", "preview")
	releaseScript = newScript("clock", "meter", "ceilings", "release")
)

// ceilings is the admission.Store of a Store.
type ceilings struct{ *Store }

func (c ceilings) Take(ctx context.Context, claim admission.Claim) (admission.Verdict, error) {
	return c.judge(ctx, takeScript, claim)
}

func (c ceilings) Preview(ctx context.Context, claim admission.Claim) (admission.Verdict, error) {
	return c.judge(ctx, previewScript, claim)
}

func (c ceilings) judge(ctx context.Context, by *script, claim admission.Claim) (admission.Verdict, error) {
	limits := claim.Limits
	reply, err := c.step(&request{ctx: ctx, script: by}, claim.Tenant, claim.ID, doubles(
		limits.RequestsPerMinute, limits.TokensPerMinute, limits.InFlight, claim.Tokens,
		leaseMicros(claim.Lease), flag(limits.FixedWindow), flag(!claim.Retry)))
	if err != nil || reply == int64(0) {
		return admission.Verdict{}, err
	}
	figures, ok := listOf[int64](reply)
	if !ok || len(figures) != 4 {
		return admission.Verdict{}, unexpected(reply)
	}
	requests := refillTime(figures[0], limits.RequestsPerMinute, figures[1], limits.FixedWindow)
	tokens := refillTime(figures[2], limits.TokensPerMinute, figures[3], limits.FixedWindow)
	switch {
	case tokens > requests:
		return admission.Verdict{Ceiling: admission.Tokens, RetryAfter: tokens}, nil
	case requests > 0:
		return admission.Verdict{Ceiling: admission.Requests, RetryAfter: requests}, nil
	}
	return admission.Verdict{Ceiling: admission.InFlight}, nil
}

func (c ceilings) Release(ctx context.Context, r admission.Release) error {
	_, err := c.step(&request{ctx: ctx, script: releaseScript, paired: r.Ending == admission.Settled}, r.Tenant, r.ID,
		doubles(flag(r.Ending == admission.Expired), flag(r.Ending == admission.Cancelled), r.Tokens, flag(r.Doubtful)))
	return err
}

func (c ceilings) step(r *request, tenant, id string, figures []byte) (any, error) {
	if id == "" {
		return nil, fmt.Errorf("redisstore: a claim of tenant %q has no ID", tenant)
	}
	shard := c.shardOf(tenant)
	r.keys = []string{shard.prefix + "ceilings:" + tenant, shard.prefix + "released:" + id}
	r.args = []any{c.time(), id, figures}
	return shard.lane.send(r)
}

// refillTime returns how much longer excess units take to drain, given that they
// have been draining for elapsed microseconds. A script's doubles would round it.
func refillTime(excess, rate, elapsed int64, fixed bool) time.Duration {
	if excess == 0 {
		return 0
	}
	if fixed {
		excess, rate = (excess+rate-1)/rate, 1
	}
	micros := big.NewInt(excess)
	micros.Mul(micros, big.NewInt(time.Minute.Microseconds()))
	micros.Add(micros, big.NewInt(rate-1)).Div(micros, big.NewInt(rate))
	if !micros.IsInt64() || micros.Int64() > math.MaxInt64/int64(time.Microsecond) {
		return math.MaxInt64
	}
	return time.Duration(micros.Int64()-elapsed) * time.Microsecond
}
