package scheduler

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/benbjohnson/clock"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/internal/route"
	"github.com/llmsched/llmsched/internal/task"
	"github.com/llmsched/llmsched/internal/tenant"
	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/internal/timer"
	"github.com/llmsched/llmsched/spendcap"
)

// Scheduler decides when each call may start. Make one with New.
type Scheduler struct {
	cfg     Config
	tenants *tenant.Table
	routes  *route.Table
	timer   *timer.Timer
	tasks   *task.Runner
	sweeper sweeper
	closing closing

	life    context.Context // ends when Close does
	endLife context.CancelFunc
	loops   sync.WaitGroup

	jitter     jitter
	lastLane   atomic.Uint32
	lastCallID atomic.Uint64
	replica    string // tells its own notices of reloads from those of the others
}

// New returns a Scheduler, or an error that names the bad field of cfg.
func New(cfg Config) (*Scheduler, error) {
	if err := cfg.validate(); err != nil {
		return nil, fmt.Errorf("scheduler: %w", err)
	}
	cfg.applyDefaults()
	s := &Scheduler{cfg: cfg, timer: timer.New(cfg.Clock)}
	_, ownedByLoop := cfg.Clock.(timeline.Driver)
	s.tasks, s.sweeper.s = task.New(ownedByLoop, s.noteProgress), s
	// Seeding from the clock makes a run on a mock repeatable, and replicas differ.
	s.jitter.random = rand.New(rand.NewPCG(uint64(s.timer.Now()), 0))
	for _, open := range []func() error{s.openTenants, s.openRoutes} {
		if err := open(); err != nil {
			return nil, fmt.Errorf("scheduler: %w", err)
		}
	}
	s.life, s.endLife = context.WithCancel(context.Background())
	s.startStoreLoops()
	return s, nil
}

func (s *Scheduler) openTenants() (err error) {
	cfg, stores := &s.cfg, &s.cfg.Stores
	config := tenant.Config{
		Timer: s.timer, Tasks: s.tasks, Breaker: cfg.TenantBreaker,
		Ceilings: admission.Config{
			Clock: cfg.Clock, Store: stores.Ceilings, StoreTimeout: stores.Timeout, FailOpen: stores.FailOpen, OnStoreError: s.onStoreError,
		},
		Ledger: spendcap.Config{
			Clock: cfg.Clock, Location: cfg.Location, Retention: cfg.Retention, Prices: cfg.Prices, FallbackPrice: cfg.FallbackPrice,
			Store: stores.Budgets, StoreTimeout: stores.Timeout, FailOpen: stores.FailOpen, MaxBacklog: stores.MaxBacklog,
			OnStoreError: s.onStoreError,
		},
		PlanTTL: cfg.PlanTTL, PlanTimeout: cfg.PlanTimeout, MaxTenants: cfg.MaxTenants, MaxWaiting: cfg.MaxQueuedTotal,
		Force: s.Shadow(), OnBreaker: s.onBreaker, OnPlanFailed: s.onPlanFailed,
	}
	config.Breaker.Clock = cfg.Clock
	if cfg.Plan != nil {
		config.Plan = s.loadPlan
	}
	if s.hasListener() {
		config.Ledger.OnAlert = s.onAlert
	}
	if cfg.OnRecord != nil {
		config.Ledger.OnRecord = s.onRecord
	}
	s.tenants, err = tenant.NewTable(config)
	return err
}

func (s *Scheduler) openRoutes() (err error) {
	cfg := &s.cfg
	s.routes, err = route.NewTable(route.Config{
		TurnCost: s.turnEstimator(),
		Clock:    cfg.Clock, Timer: s.timer, Breaker: cfg.ProviderBreaker, MaxInFlight: cfg.MaxInFlight, IgnoreLatency: cfg.IgnoreLatency, Reserve: cfg.Reserve, Force: s.Shadow(),
	})
	if err != nil {
		return fmt.Errorf("in Config.Reserve or Config.ProviderBreaker: %w", err)
	}
	for _, name := range slices.Sorted(maps.Keys(cfg.Routes)) {
		if err := s.setRoute(name, cfg.Routes[name]); err != nil {
			return fmt.Errorf("in Config.Routes[%q]: %w", name, err)
		}
	}
	return nil
}

// Clock returns the scheduler's source of time.
func (s *Scheduler) Clock() clock.Clock { return s.cfg.Clock }

// DefaultMaxOutput returns what a call with no output limit reserves.
func (s *Scheduler) DefaultMaxOutput() int64 { return s.cfg.DefaultMaxOutput }
