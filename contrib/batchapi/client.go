package batchapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"regexp"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/openai/openai-go/v3"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/transport"
	"github.com/llmsched/llmsched/spendcap"
)

// Config configures a Client. Give every replica the same settings.
type Config struct {
	// Pool connects to the PostgreSQL database that keeps the requests. It is required.
	Pool *pgxpool.Pool
	// Schema names the PostgreSQL schema for this package's tables and its own River tables.
	// Keep nothing else in it. Empty means "llmsched_batch".
	Schema string
	// Scheduler supplies plans, prices and budgets, and runs the live calls. It is required,
	// and must have been configured with Stores.Budgets.
	Scheduler *scheduler.Scheduler
	// OpenAI and Anthropic are the SDK clients. At least one is required. They must not use
	// the scheduler's transport, or change accounts while any request is open.
	OpenAI    *openai.Client
	Anthropic *anthropic.Client

	// Handler receives each request's result at least once. If it returns an error or panics,
	// it receives the same result again later. [Client.Run] requires it.
	Handler func(context.Context, Result) error
	// OnError receives the errors of background work, which is then tried again. Nil logs
	// them with slog's default logger.
	OnError func(context.Context, error)

	// Margin is how long before a request's deadline its unfinished batch is cancelled, so
	// that it can still run as a live call. A request enters a batch only if its deadline is
	// more than twice the margin away. Zero means 1 hour.
	Margin time.Duration
	// Poll is how often new batches are made and open ones are checked. It is measured in
	// real time, whatever the scheduler's clock. Zero means 30 s.
	Poll time.Duration
	// Workers is the most live calls that this replica makes at once, and also the most
	// calls of Handler. Zero means 32.
	Workers int

	// MaxLines is the most requests in one batch, up to 50,000. Zero means 10,000.
	MaxLines int
	// MaxBytes is the largest size of one batch, and so of one request, up to 200 MB. Zero
	// means 32 MiB.
	MaxBytes int
	// QueueTokens is your OpenAI account's limit on enqueued input tokens, by model. The limit
	// of a model that is not listed is learned when OpenAI refuses a batch for exceeding it.
	QueueTokens map[string]int64
	// QueueRequests is your Anthropic account's limit on waiting requests. Zero means that it
	// is learned in the same way.
	QueueRequests int64
}

// The tighter of the two providers' limits on one batch.
const (
	maxBatchLines  = 50_000
	maxBatchInputs = 50_000 // of embeddings
	maxBatchBytes  = 200_000_000
)

var schemaName = regexp.MustCompile(`^[a-z_][a-z0-9_]{0,39}$`)

func (cfg *Config) validate() error {
	switch {
	case cfg.Pool == nil:
		return badField("Pool is nil")
	case cfg.Scheduler == nil:
		return badField("Scheduler is nil")
	case cfg.OpenAI == nil && cfg.Anthropic == nil:
		return badField("OpenAI and Anthropic are both nil")
	case !schemaName.MatchString(cfg.Schema):
		return badField("Schema %q must be up to 40 lower-case letters, digits and underscores", cfg.Schema)
	case cfg.Margin < 0 || cfg.Margin > 24*time.Hour:
		return badField("Margin is %v; it must be from 0 to 24h", cfg.Margin)
	case cfg.Poll < 10*time.Millisecond || cfg.Poll > cfg.Margin/4:
		return badField("Poll is %v; it must be from 10ms to a quarter of Margin, which is %v", cfg.Poll, cfg.Margin)
	case cfg.Workers < 0 || cfg.Workers > 10_000:
		return badField("Workers is %d; it must be from 0 to 10000", cfg.Workers)
	case cfg.MaxLines < 0 || cfg.MaxLines > maxBatchLines:
		return badField("MaxLines is %d; it must be from 0 to %d", cfg.MaxLines, maxBatchLines)
	case cfg.MaxBytes <= lineOverhead || cfg.MaxBytes > maxBatchBytes:
		return badField("MaxBytes is %d; it must be above %d and at most %d", cfg.MaxBytes, lineOverhead, maxBatchBytes)
	case cfg.QueueRequests < 0:
		return badField("QueueRequests is negative (%d)", cfg.QueueRequests)
	}
	for model, limit := range cfg.QueueTokens {
		if limit < 0 {
			return badField("QueueTokens[%q] is negative (%d)", model, limit)
		}
	}
	return nil
}

// Client stores requests, and carries them out while [Client.Run] is running.
type Client struct {
	cfg       Config
	providers map[string]provider
	quoter    *transport.Transport // sends nothing
}

// New creates or migrates the tables, and returns a Client.
func New(ctx context.Context, cfg Config) (*Client, error) {
	cfg.Schema = cmp.Or(cfg.Schema, "llmsched_batch")
	cfg.Margin, cfg.Poll = cmp.Or(cfg.Margin, time.Hour), cmp.Or(cfg.Poll, 30*time.Second)
	cfg.Workers = cmp.Or(cfg.Workers, 32)
	cfg.MaxLines, cfg.MaxBytes = cmp.Or(cfg.MaxLines, 10_000), cmp.Or(cfg.MaxBytes, 32<<20)
	cfg.QueueTokens = maps.Clone(cfg.QueueTokens)
	if err := cfg.validate(); err != nil {
		return nil, fmt.Errorf("batchapi: Config.%w", err)
	}
	if errors.Is(cfg.Scheduler.ReserveBudget(ctx, spendcap.Reservation{}), errors.ErrUnsupported) {
		return nil, errors.New("batchapi: Config.Scheduler has no Stores.Budgets, so its holds would not outlive a restart")
	}
	if cfg.OnError == nil {
		cfg.OnError = func(ctx context.Context, err error) { slog.ErrorContext(ctx, err.Error()) }
	}
	c := &Client{cfg: cfg, providers: map[string]provider{}}
	c.quoter = transport.New(cfg.Scheduler, nil, transport.MaxBodyBytes(maxBatchBytes),
		transport.Providers(map[string]string{openAIName: openAIName, anthropicName: anthropicName}))
	if cfg.OpenAI != nil {
		c.providers[openAIName] = openAI{cfg.OpenAI}
	}
	if cfg.Anthropic != nil {
		c.providers[anthropicName] = anthropicAPI{cfg.Anthropic}
	}
	if err := c.migrate(ctx); err != nil {
		return nil, fmt.Errorf("batchapi: %w", err)
	}
	return c, nil
}

func (c *Client) now() time.Time { return c.cfg.Scheduler.Clock().Now() }

// tick is the pace of the steps that do not call a provider.
func (c *Client) tick() time.Duration { return min(c.cfg.Poll, time.Second) }

func (c *Client) report(ctx context.Context, doing string, err error) {
	if err != nil && ctx.Err() == nil {
		c.cfg.OnError(ctx, fmt.Errorf("batchapi: %s: %w", doing, err))
	}
}

// badField returns an error whose text begins with a field's name.
func badField(format string, args ...any) error { return fmt.Errorf(format, args...) }
