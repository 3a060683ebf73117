package route

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/llmsched/llmsched/breaker"
	"github.com/llmsched/llmsched/internal/defaults"
	"github.com/llmsched/llmsched/internal/gate"
	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/internal/timer"
	"github.com/llmsched/llmsched/throttle"
)

// Model names are untrusted, and each new one makes a route.
const (
	maxRoutes          = 1 << 16
	maxRoutesPerTenant = 1 << 10
	retention          = time.Hour
)

// The errors of Find.
var (
	ErrDedicated = errors.New("the name of a dedicated route")
	ErrFull      = fmt.Errorf("a tenant may add %d models or routes, of %d in all", maxRoutesPerTenant, maxRoutes)
)

// Config is what all routes have in common.
type Config struct {
	Clock         clock.Clock
	Timer         *timer.Timer
	Breaker       breaker.ProviderConfig
	MaxInFlight   int
	IgnoreLatency bool
	Reserve       float64
	// TurnCost, if set, replaces tokens as the estimate of a turn, unless it is negative.
	// It is called under a route's lock. Turns are then ended by Seat.SettleTurn.
	TurnCost func(gate.Tenant) int64
	// Force gives every call a seat as soon as a worker can take it, and lets none expire.
	Force bool
}

// Settings configures one route, as scheduler.Route does.
type Settings struct {
	Models         []string
	Dedicated      bool
	Limits         []throttle.Limit
	MaxInFlight    int
	Reserve        float64
	FreeCacheReads bool
	IgnoreLatency  bool
	Members        []Member
	StallTimeout   time.Duration
}

// Table holds the routes. A route that exists is found without a lock.
type Table struct {
	cfg     Config
	routes  sync.Map // of names to *Route
	byModel atomic.Pointer[map[string]string]

	// mu guards all changes, and is taken before a route's lock.
	mu        sync.Mutex
	reserve   float64
	count     int
	founded   map[string]int   // live routes, by the tenant that first named them
	fullUntil timeline.Instant // no use looking for an idle route before then
}

// NewTable returns a Table with no route, or an error if no route could be made.
func NewTable(cfg Config) (*Table, error) {
	t := &Table{cfg: cfg, reserve: cfg.Reserve, founded: make(map[string]int)}
	t.byModel.Store(&map[string]string{})
	_, err := t.newRoute("", Settings{})
	rules := &t.cfg.Breaker // they apply to single tenants too
	rules.Failures, rules.OpenFor = cmp.Or(rules.Failures, defaults.ProviderFailures), cmp.Or(rules.OpenFor, defaults.ProviderOpenFor)
	rules.ProbeTimeout = cmp.Or(rules.ProbeTimeout, rules.OpenFor)
	return t, err
}

func (t *Table) throttleConfigLocked(s Settings) throttle.Config {
	return throttle.Config{
		Reserve: cmp.Or(s.Reserve, t.reserve), MaxInFlight: cmp.Or(s.MaxInFlight, t.cfg.MaxInFlight),
		Limits: s.Limits, FreeCacheReads: s.FreeCacheReads, IgnoreLatency: s.IgnoreLatency || t.cfg.IgnoreLatency,
	}
}

// Get returns the named route, or nil.
func (t *Table) Get(name string) *Route {
	found, _ := t.routes.Load(name)
	r, _ := found.(*Route)
	return r
}

// All returns the routes by name.
func (t *Table) All() (routes []*Route) {
	for _, r := range t.routes.Range {
		routes = append(routes, r.(*Route))
	}
	slices.SortFunc(routes, func(a, b *Route) int { return cmp.Compare(a.name, b.name) })
	return routes
}

// Find returns the named route or, if name is empty, the model's. One that does
// not exist is made on the tenant's account; an empty tenant has no bound of its own.
func (t *Table) Find(tenant, model, name string, now timeline.Instant) (*Route, error) {
	named := name != ""
	if !named {
		if name, named = (*t.byModel.Load())[model]; !named {
			name = model
		}
	}
	r := t.Get(name)
	if r == nil {
		if r = t.found(tenant, name, now); r == nil {
			return nil, ErrFull
		}
	}
	if !named && r.dedicated.Load() {
		return nil, ErrDedicated
	}
	r.touch(now)
	return r, nil
}

func (t *Table) found(tenant, name string, now timeline.Instant) *Route {
	t.mu.Lock()
	defer t.mu.Unlock()
	if r := t.Get(name); r != nil {
		return r
	}
	full := func() bool { return t.count >= maxRoutes || tenant != "" && t.founded[tenant] >= maxRoutesPerTenant }
	if full() && now >= t.fullUntil {
		t.fullUntil = now.Add(retryHint)
		t.forgetLocked(time.Minute, now)
	}
	if full() {
		return nil
	}
	r := t.addLocked(name)
	t.ownLocked(r, tenant)
	return r
}

func (t *Table) addLocked(name string) *Route {
	r, _ := t.newRoute(strings.Clone(name), Settings{}) // NewTable has made its like
	t.count++
	t.routes.Store(r.name, r)
	return r
}

// ownLocked puts a route on a tenant's account, from which it is forgotten once idle.
func (t *Table) ownLocked(r *Route, tenant string) {
	r.founder = &tenant
	t.founded[tenant]++
}

func (t *Table) disownLocked(r *Route) {
	if r.founder == nil {
		return
	}
	if t.founded[*r.founder]--; t.founded[*r.founder] == 0 {
		delete(t.founded, *r.founder)
	}
	r.founder = nil
}

// Set adds a route or replaces its settings. Serve must follow on the routes that it returns.
func (t *Table) Set(name string, s Settings) ([]*Route, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	byModel := *t.byModel.Load()
	for _, model := range s.Models {
		if other, ok := byModel[model]; ok && other != name {
			return nil, fmt.Errorf("Route.Models lists %q, as route %q does", model, other)
		}
	}
	if err := t.checkPoolLocked(name, &s); err != nil {
		return nil, err
	}
	s.Models, s.Limits = slices.Clone(s.Models), slices.Clone(s.Limits)
	fresh, err := t.newRoute(name, s)
	if err != nil {
		return nil, err
	}
	r := t.Get(name)
	if r == nil {
		r = fresh
		t.count++
	}
	if !slices.Equal(r.settings.Models, s.Models) {
		byModel = maps.Clone(byModel)
		maps.DeleteFunc(byModel, func(_, route string) bool { return route == name })
		for _, model := range s.Models {
			byModel[model] = name
		}
	}
	t.disownLocked(r)
	r.settings, r.configured = s, true
	touched := []*Route{r}
	if s.Members != nil {
		touched = append(touched, t.setMembersLocked(r)...)
	}
	for _, r := range touched {
		err = errors.Join(err, t.reconfigureLocked(r))
	}
	t.routes.Store(name, r)
	t.byModel.Store(&byModel)
	return touched, err
}

// Configured reports whether Set has named this route or model.
func (t *Table) Configured(name string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	_, listed := (*t.byModel.Load())[name]
	r := t.Get(name)
	return listed || r != nil && r.founder == nil
}

// SetReserve changes Config.Reserve. Serve must follow on every route.
func (t *Table) SetReserve(reserve float64) error {
	if _, err := throttle.New(throttle.Config{Reserve: reserve}); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.reserve = reserve
	var errs []error
	for _, r := range t.All() {
		errs = append(errs, t.reconfigureLocked(r))
	}
	return errors.Join(errs...)
}

func (t *Table) reconfigureLocked(r *Route) error {
	m, s := r.own, r.inheritedLocked(r.settings)
	r.dedicated.Store(s.Dedicated)
	r.stall.Store(int64(s.StallTimeout))
	home, _ := m.lock(t.cfg.Timer.Now())
	defer home.mu.Unlock()
	m.freeCacheReads, m.typed = s.FreeCacheReads, sizeOf(&s)
	return m.throttle.Reconfigure(t.throttleConfigLocked(s))
}

// Sweep forgets idle tenants' turns, and the unconfigured routes that are long idle.
func (t *Table) Sweep(now timeline.Instant) {
	for _, r := range t.All() {
		home, now := r.own.lock(now)
		r.own.evidence.sweep(now)
		home.mu.Unlock()
		// The queues have locks of their own, which they release on the way.
		for _, queue := range r.queues {
			queue.Sweep()
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.forgetLocked(retention, now)
}

// forgetLocked may drop a route just as a call finds it. That call then has the
// route to itself, which differs in nothing from a new one.
func (t *Table) forgetLocked(after time.Duration, now timeline.Instant) {
	for _, found := range t.routes.Range {
		r := found.(*Route)
		if r.founder != nil && now.Sub(timeline.Instant(r.lastUsed.Load())) >= after && r.idle(now) {
			t.disownLocked(r)
			t.count--
			t.routes.Delete(r.name)
		}
	}
}
