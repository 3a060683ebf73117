package fakeprovider

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"sync"
	"time"
)

// Config describes a provider. The zero value answers every call at once, free of charge.
type Config struct {
	// Key, if set, must come with each call. For Bedrock it is the access key ID.
	Key string
	// Limits is one quota that all models and APIs share.
	Limits Limits
	// NoHeaders leaves out the remaining-quota headers, as Gemini and Bedrock always do.
	NoHeaders bool
	// RetryAfter is the wait that a scripted RateLimited asks for. 0 means 1 s.
	RetryAfter time.Duration
	// Latency passes before the first token, and PerToken for each token of output.
	Latency, PerToken time.Duration
	// ChunkTokens is the output in each event of a stream. 0 means 4.
	ChunkTokens int64
	// Reply, if set, gives the text that answers a prompt, whatever the output limit.
	Reply func(prompt string) string
	// Prices is by model. A model that is not listed is free.
	Prices map[string]Price
	// Now is the clock of the limits and the log. nil means time.Now.
	Now func() time.Time
}

// Entry is one request in the provider's log. The provider brings it up to date
// before each write, so it covers whatever the client has read.
type Entry struct {
	At     time.Time
	API    API
	Path   string
	Header http.Header
	Model  string
	Stream bool
	Status int
	// Fault is what went wrong, whether it was scripted or earned.
	Fault Fault
	// Usage is what is billed: nothing for a refusal, and for a reply cut short
	// the input and the output generated so far.
	Usage Usage
	// Reported says that the reply stated its final usage.
	Reported bool
	// Cost is in billionths of the currency unit.
	Cost int64
}

// Provider is the fake. Serve it with net/http/httptest.
type Provider struct {
	cfg Config

	mu       sync.Mutex
	meters   meters
	script   []Fault
	standing Fault
	log      []Entry
	inFlight int
}

// New returns a provider with its quota full.
func New(cfg Config) *Provider {
	if cfg.Now == nil {
		cfg.Now = time.Now
	}
	cfg.RetryAfter = cmp.Or(cfg.RetryAfter, time.Second)
	cfg.ChunkTokens = cmp.Or(max(cfg.ChunkTokens, 0), 4)
	return &Provider{cfg: cfg, meters: newMeters(cfg.Limits, cfg.Now())}
}

// Script gives each of the next calls a fault, in order. None lets one through.
func (p *Provider) Script(faults ...Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.script = append(p.script, faults...)
}

// Fail gives every call beyond the script this fault, until Fail(None).
func (p *Provider) Fail(fault Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.standing = fault
}

// Log returns every request so far, in order of arrival.
func (p *Provider) Log() []Entry {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.log)
}

// Bill returns the cost of all calls so far, in billionths of the currency unit.
func (p *Provider) Bill() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	var total int64
	for i := range p.log {
		total += p.log[i].Cost
	}
	return total
}

// Count returns how many requests have been given this HTTP status.
func (p *Provider) Count(status int) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	n := 0
	for i := range p.log {
		if p.log[i].Status == status {
			n++
		}
	}
	return n
}

// InFlight returns how many requests are being answered.
func (p *Provider) InFlight() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.inFlight
}

// ServeHTTP answers one request.
func (p *Provider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := readCall(r, &p.cfg)
	p.arrive(c, r, w.Header())
	defer p.leave()

	switch {
	case c.fault == Reset:
		panic(http.ErrAbortHandler) // how a handler tells net/http to break the connection
	case c.status != http.StatusOK:
		writeJSON(w, c.status, c.dialect.refusal(c, w.Header()))
	case c.api == Free:
		writeJSON(w, c.status, object{"object": "list", "data": list{}, "input_tokens": c.usage.prompt(), "totalTokens": c.usage.prompt()})
	case c.stream:
		p.serveStream(r.Context(), w, c)
	default:
		p.serveWhole(r.Context(), w, c)
	}
}

// arrive decides the call's fate and charges the quota. The headers describe
// this moment, however late they are sent.
func (p *Provider) arrive(c *call, r *http.Request, h http.Header) {
	p.mu.Lock()
	defer p.mu.Unlock()
	c.at, c.index = p.cfg.Now(), len(p.log)
	h.Set("Date", c.at.UTC().Format(http.TimeFormat))
	if c.api != Free {
		p.decideLocked(c)
		if !p.cfg.NoHeaders && (c.status == http.StatusOK || c.fault == RateLimited || c.fault == TooLarge) {
			c.dialect.quota(c, p.meters, h)
		}
	}
	p.inFlight++
	p.log = append(p.log, Entry{
		At: c.at, API: c.api, Path: r.URL.Path, Header: r.Header.Clone(),
		Model: c.model, Stream: c.stream, Status: c.status, Fault: c.fault,
	})
}

func (p *Provider) decideLocked(c *call) {
	if c.fault == None {
		c.fault = p.standing
		if len(p.script) > 0 {
			c.fault, p.script = p.script[0], p.script[1:]
		}
	}
	if c.fault == StreamError && !c.stream {
		c.fault = Outage
	}
	p.meters.refill(c.at)
	if c.fault == RateLimited {
		c.retryAfter = p.cfg.RetryAfter
	}
	if !c.fault.refuses() {
		p.meters.charge(c)
	}
	if c.fault == Reset {
		c.status = 0
	} else if c.fault.refuses() {
		c.status = c.dialect.status(c.fault)
	}
}

func (p *Provider) leave() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.inFlight--
}

// bill sets what a call has used so far.
func (p *Provider) bill(c *call, used Usage, reported bool) {
	cost := p.cfg.Prices[c.model].of(used)
	p.mu.Lock()
	defer p.mu.Unlock()
	entry := &p.log[c.index]
	entry.Usage, entry.Cost, entry.Reported = used, cost, reported
}

// pause reports false if the client hung up first.
func pause(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		timer := time.NewTimer(d)
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
