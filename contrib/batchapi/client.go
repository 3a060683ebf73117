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

// Config configures a Client. All replicas should have the same.
type Config struct {
	// Pool is required.
	Pool *pgxpool.Pool
	// Schema holds the tables, River's among them, and nothing else. Empty means "llmsched_batch".
	Schema string
	// Scheduler is required, and must have Stores.Budgets.
	Scheduler *scheduler.Scheduler
	// OpenAI and Anthropic are clients that do not use the scheduler's transport. At least
	// one is required. Each must stay with one account while work is open.
	OpenAI    *openai.Client
	Anthropic *anthropic.Client

	// Handler is given each request's outcome, at least once. After an error or a panic it
	// is given it again later. Run needs it.
	Handler func(context.Context, Result) error
	// OnError is told of failures that will be tried again. Nil logs them to slog's default.
	OnError func(context.Context, error)

	// Margin is the time kept before a deadline to cancel a late batch and run the rest
	// live. A request enters a batch only with twice that left. Zero means 1 hour.
	Margin time.Duration
	// Poll is how often batches are packed and looked at, in wall time. Zero means 30 s.
	Poll time.Duration
	// Workers bounds this replica's live calls, and apart from them its calls of Handler.
	// Zero means 32.
	Workers int

	// MaxLines and MaxBytes bound one batch, and so one request. Zero means 10,000 and
	// 32 MiB. The most allowed are 50,000 and 200 MB.
	MaxLines, MaxBytes int
	// QueueTokens is OpenAI's limit on enqueued input tokens, by model, and QueueRequests is
	// Anthropic's on waiting requests. Zero means that it is learned when a batch fails for it.
	QueueTokens   map[string]int64
	QueueRequests int64
}

// The tighter of the two providers' limits on one batch.
const (
	mostLines  = 50_000
	mostInputs = 50_000 // of embeddings
	mostBytes  = 200_000_000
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
	case cfg.MaxLines < 0 || cfg.MaxLines > mostLines:
		return badField("MaxLines is %d; it must be from 0 to %d", cfg.MaxLines, mostLines)
	case cfg.MaxBytes <= lineOverhead || cfg.MaxBytes > mostBytes:
		return badField("MaxBytes is %d; it must be above %d and at most %d", cfg.MaxBytes, lineOverhead, mostBytes)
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

// Client takes requests and, in Run, carries them out.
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
	c.quoter = transport.New(cfg.Scheduler, nil, transport.MaxBodyBytes(mostBytes),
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
