package admission

import (
	"context"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/llmsched/llmsched/internal/byref"
	"github.com/llmsched/llmsched/internal/idle"
	"github.com/llmsched/llmsched/internal/timeline"
)

// Config configures a [Limiter]. The zero value counts in memory.
type Config struct {
	// Clock is the source of time. Nil means the system clock. A Store keeps
	// its own time.
	Clock clock.Clock
	// Store shares the counts between replicas. Nil keeps them in this process.
	Store Store
	// StoreTimeout bounds, in wall time, how long one method waits for the
	// Store. Zero means one second.
	StoreTimeout time.Duration
	// FailOpen uses this replica's own counts while the Store is failing. Otherwise
	// calls that have a limit are refused with ErrStore.
	FailOpen bool
	// OnStoreError is told of each failure of the Store, with no lock held.
	OnStoreError func(context.Context, error)
}

// Limiter enforces tenants' rate limits.
type Limiter struct {
	shared  *shared // nil without a Store
	clock   *timeline.Reader
	tenants idle.Shards[*tenant]
}

// New returns a Limiter.
func New(cfg Config) (*Limiter, error) {
	if cfg.StoreTimeout < 0 {
		return nil, negative("Config.StoreTimeout", cfg.StoreTimeout)
	}
	l := &Limiter{clock: timeline.NewReader(cfg.Clock)}
	if cfg.Store != nil {
		l.shared = newShared(cfg)
	}
	return l, nil
}

// Admit takes a request, a slot and the estimated tokens, or returns a
// [*Refusal] and takes nothing. The caller must end the Hold. The context
// matters only with a Store.
func (l *Limiter) Admit(ctx context.Context, call Call) (Hold, error) {
	return l.admit(ctx, nil, call)
}

func init() { byref.Provide((*Limiter).admit) }

func (l *Limiter) admit(ctx context.Context, ref *idle.Ref[Limiter], call Call) (Hold, error) {
	if err := call.normalize(); err != nil {
		return Hold{}, err
	}
	if l.shared != nil {
		return l.admitShared(ctx, ref, &call)
	}
	return l.admitLocal(ref, &call, false)
}

// Check refuses a call that is too large ever to fit its limits, and takes nothing. Use
// it before you queue a job.
func (l *Limiter) Check(call Call) error { return call.normalize() }

// Preview says which limit would refuse the call now, and for how long, without taking
// anything. The zero Verdict means that the call would be admitted. If the Store is not
// a [Previewer], only this replica's calls are counted.
func (l *Limiter) Preview(ctx context.Context, call Call) (Verdict, error) {
	if err := call.normalize(); err != nil || call.Limits.none() {
		return Verdict{}, err
	}
	if s := l.shared; s != nil && s.previewer != nil {
		return s.preview(ctx, Claim{ID: s.id(s.serial.Add(1)), Call: call})
	}
	shard := l.tenants.Of(call.Tenant)
	shard.Lock()
	defer shard.Unlock()
	var t tenant
	if known := shard.Get(call.Tenant); known != nil {
		t = *known
	}
	now := l.clock.Now()
	t.adopt(&call.Limits, now)
	return t.judge(&call, now), nil
}

// admitLocal decides by this process's counts or, if the Store has granted the
// call already, only adds to them.
func (l *Limiter) admitLocal(ref *idle.Ref[Limiter], call *Call, granted bool) (Hold, error) {
	shard := l.tenants.Of(call.Tenant)
	shard.Lock()
	defer shard.Unlock()
	now := l.clock.Now()
	t := idle.Find(&shard.Map, call.Tenant, ref)
	if t == nil {
		t = new(tenant)
		rememberLocked(shard, call.Tenant, t, now)
	}
	t.adopt(&call.Limits, now)
	if v := t.judge(call, now); v.Ceiling != 0 && !granted {
		return Hold{}, call.refuse(v)
	}
	return Hold{limiter: l, shard: shard, tenant: t, name: call.Tenant, taken: t.take(call)}, nil
}

func rememberLocked(shard *idle.Shard[*tenant], name string, t *tenant, now timeline.Instant) {
	shard.Put(name, t, func(other *tenant) bool { return other.isDormant(now) })
}

// Sweep forgets tenants that have no call in flight and their whole allowance
// left, which changes no decision. They are also forgotten as new ones arrive.
func (l *Limiter) Sweep() {
	// Locks are released on the way, so each tenant is judged at a fresh time.
	l.tenants.Sweep(func(t *tenant) bool { return t.isIdle(l.clock.Now()) })
}
