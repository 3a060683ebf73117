package prom

import (
	"cmp"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/llmsched/llmsched/scheduler"
)

const (
	defaultNames         = 20
	maxNames             = 10_000
	defaultBudgetTimeout = 2 * time.Second
	reviseEvery          = time.Minute
)

// Config configures a Collector. The zero value works.
type Config struct {
	// Tenants, Models and Routes say how many of each have a label value of their
	// own, up to 10,000. Zero means 20.
	Tenants, Models, Routes int
	// BudgetTimeout bounds the wall time that a scrape spends on reading budgets.
	// Those not read by then are left out of it. Zero means 2 s.
	BudgetTimeout time.Duration
}

// Collector is a prometheus.Collector for one scheduler. To export several, wrap
// the registry with prometheus.WrapRegistererWith and a label for each.
type Collector struct {
	scheduler       atomic.Pointer[scheduler.Scheduler]
	budgetTimeout   time.Duration
	wait, duration  *prometheus.HistogramVec
	waits, runTimes [priorities]prometheus.Observer

	scraping     sync.Mutex // taken before mu
	lastRevision time.Time

	mu      sync.Mutex
	totals  totalCounts
	tenants *busiest[tenantCounts]
	models  *busiest[modelCounts]
	routes  *busiest[routeCounts]
	nearCap watchlist
	rests   planRests
}

// New returns a Collector, or an error that names the bad field of cfg.
func New(cfg Config) (*Collector, error) {
	for field, n := range map[string]int{"Tenants": cfg.Tenants, "Models": cfg.Models, "Routes": cfg.Routes} {
		if n < 0 || n > maxNames {
			return nil, fmt.Errorf("prom: Config.%s is %d; it must be from 0 to %d", field, n, maxNames)
		}
	}
	if cfg.BudgetTimeout < 0 {
		return nil, fmt.Errorf("prom: Config.BudgetTimeout is %v; it must not be negative", cfg.BudgetTimeout)
	}
	tenants := cmp.Or(cfg.Tenants, defaultNames)
	c := &Collector{
		budgetTimeout: cmp.Or(cfg.BudgetTimeout, defaultBudgetTimeout),
		wait:          prometheus.NewHistogramVec(waitHistogram, []string{"priority"}),
		duration:      prometheus.NewHistogramVec(durationHistogram, []string{"priority"}),
		tenants:       newBusiest[tenantCounts](tenants),
		models:        newBusiest[modelCounts](cmp.Or(cfg.Models, defaultNames)),
		routes:        newBusiest[routeCounts](cmp.Or(cfg.Routes, defaultNames)),
		nearCap:       newWatchlist(tenants),
		rests:         planRests{},
	}
	for p := range scheduler.Priority(priorities) {
		c.waits[p], c.runTimes[p] = c.wait.WithLabelValues(p.String()), c.duration.WithLabelValues(p.String())
	}
	return c, nil
}

// Attach names the scheduler whose state a scrape reads. Until then, a scrape has
// only what OnEvent has counted.
func (c *Collector) Attach(s *scheduler.Scheduler) { c.scheduler.Store(s) }

// Describe implements prometheus.Collector.
func (c *Collector) Describe(ch chan<- *prometheus.Desc) {
	for _, m := range catalogue {
		ch <- m.desc
	}
	c.wait.Describe(ch)
	c.duration.Describe(ch)
}

// Collect implements prometheus.Collector.
func (c *Collector) Collect(ch chan<- prometheus.Metric) {
	c.scraping.Lock()
	defer c.scraping.Unlock()
	out, s := scrape(ch), c.scheduler.Load()
	var revising bool
	if s != nil {
		snapshot := s.Snapshot()
		if revising = snapshot.Time.Sub(c.lastRevision).Abs() >= reviseEvery; revising {
			c.lastRevision = snapshot.Time
		}
		out.overview(&snapshot, s.Shadow())
		c.collectRoutes(out, snapshot.Routes, revising)
		capped := c.collectTenants(out, s, revising)
		c.collectBudgets(out, s, capped, snapshot.Time)
	}
	c.collectCounts(out, revising, s != nil && s.Shadow())
	c.wait.Collect(ch)
	c.duration.Collect(ch)
}

// scrape takes the samples of one Collect.
type scrape chan<- prometheus.Metric

func (out scrape) put(m *metric, value float64, labels ...string) {
	sample, err := prometheus.NewConstMetric(m.desc, m.kind, value, labels...)
	if err != nil {
		sample = prometheus.NewInvalidMetric(m.desc, err)
	}
	out <- sample
}

func (out scrape) overview(snapshot *scheduler.Snapshot, shadow bool) {
	out.put(shadowMode, oneIf(shadow))
	out.put(knownTenants, float64(snapshot.Tenants))
	out.put(backloggedTenants, float64(snapshot.Backlogged))
	out.put(unstoredCharges, float64(snapshot.Unstored))
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
