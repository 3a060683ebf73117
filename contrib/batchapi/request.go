package batchapi

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

// Endpoint names a provider's API.
type Endpoint string

// The endpoints that a request may be for.
const (
	OpenAIChat        Endpoint = "openai/v1/chat/completions"
	OpenAIResponses   Endpoint = "openai/v1/responses"
	OpenAIEmbeddings  Endpoint = "openai/v1/embeddings"
	AnthropicMessages Endpoint = "anthropic/v1/messages"
)

func (e Endpoint) provider() string {
	name, _, _ := strings.Cut(string(e), "/")
	return name
}

func (e Endpoint) path() string { return string(e)[len(e.provider()):] }

// Request is one model call that can wait.
type Request struct {
	// Tenant is who pays for the request, and ID is your name for it. Each must be 1 to 512
	// bytes of UTF-8 without NUL.
	Tenant, ID string
	// Endpoint is the API that Body is written for.
	Endpoint Endpoint
	// Body is the JSON that you would post to the endpoint. If the tenant has a cap, it must
	// state an output limit.
	Body []byte
	// Deadline is when you need the outcome. It is required.
	Deadline time.Time
	// BatchOnly forbids a live call. The request expires if no batch answers it in time.
	BatchOnly bool
	// User, of up to 256 bytes, and Tags are copied to the usage record.
	User string
	Tags map[string]string
}

// ErrDuplicate means that the tenant already has a request with this ID, whose result has
// not been delivered yet. That request is unchanged, and your transaction can go on.
var ErrDuplicate = errors.New("the tenant has an open request with this ID")

const (
	maxName = 512
	maxUser = 256
	// lineOverhead is more than a provider's format adds to a body.
	lineOverhead = 200
)

// Submit stores a request. Its result goes to Config.Handler later. The error matches
// [scheduler.ErrInvalidCall] for a malformed request, [scheduler.ErrTooLarge] for one that
// fits in no batch, and [ErrDuplicate] for an ID that is in use.
func (c *Client) Submit(ctx context.Context, r Request) error {
	return c.submit(ctx, c.cfg.Pool.Exec, &r)
}

// SubmitTx is like [Client.Submit], but stores the request in your transaction. Nothing is
// sent unless the transaction commits.
func (c *Client) SubmitTx(ctx context.Context, tx pgx.Tx, r Request) error {
	if tx == nil {
		return fmt.Errorf("batchapi: %w: the transaction is nil", scheduler.ErrInvalidCall)
	}
	return c.submit(ctx, tx.Exec, &r)
}

func (c *Client) submit(ctx context.Context, exec func(context.Context, string, ...any) (pgconn.CommandTag, error), r *Request) error {
	invalid := func(err error) error { return fmt.Errorf("batchapi: %w: Request.%w", scheduler.ErrInvalidCall, err) }
	if limit := c.cfg.MaxBytes - lineOverhead; len(r.Body) > limit {
		return fmt.Errorf("batchapi: %w: Request.Body has %d bytes; Config.MaxBytes leaves room for %d", scheduler.ErrTooLarge, len(r.Body), limit)
	}
	if err := c.validate(r); err != nil {
		return invalid(err)
	}
	body, inputs, err := readBody(r.Endpoint, r.Body)
	if err != nil {
		return invalid(badField("Body %w", err))
	}
	if inputs > maxBatchInputs {
		return fmt.Errorf("batchapi: %w: Request.Body has %d inputs; a batch takes %d", scheduler.ErrTooLarge, inputs, maxBatchInputs)
	}
	call, _, err := c.quote(r.Endpoint, body)
	if err == nil {
		call.Tenant = r.Tenant
		err = errors.Join(call.Validate(), checkName("model", call.Model))
	}
	if err != nil {
		return invalid(badField("Body: %w", err))
	}
	if noLimit := checkLimit(r.Endpoint, body); noLimit != nil {
		// If the plan cannot be had now, hold makes the same check.
		if plan, err := c.cfg.Scheduler.Plan(ctx, r.Tenant); err == nil && c.isCapped(plan.Budgets) {
			return invalid(badField("Body %w", noLimit))
		}
	}
	lane, units := laneOf(r.Endpoint, call.Model), call.Input
	if r.Endpoint == AnthropicMessages {
		units = 1
	}
	margin := c.margin(r)
	tag, err := exec(ctx, c.sql(`
		INSERT INTO {schema}.requests (tenant, name, endpoint, model, lane, tags, body, batch_only,
			deadline, cutoff, due, tokens, units, inputs, bytes, user_name, state)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, 'waiting')
		ON CONFLICT (tenant, name) DO NOTHING`),
		r.Tenant, r.ID, string(r.Endpoint), call.Model, string(lane), jsonText(r.Tags), body, r.BatchOnly,
		r.Deadline, r.Deadline.Add(-margin), r.Deadline.Add(-2*margin),
		max(call.Input+call.MaxOutput, 1), max(units, 1), inputs, len(body)+lineOverhead, r.User)
	if err == nil && tag.RowsAffected() == 0 {
		err = ErrDuplicate
	}
	if err != nil {
		return fmt.Errorf("batchapi: submitting %q: %w", r.ID, err)
	}
	return nil
}

// jsonText encodes a map whose values always encode, in a form that suits every query mode of pgx.
func jsonText[V string | terms](m map[string]V) string {
	text, _ := json.Marshal(m)
	return string(text)
}

// margin is shorter for a request that needs time only for its batch to be cancelled.
func (c *Client) margin(r *Request) time.Duration {
	if r.BatchOnly {
		return c.cfg.Margin / 4
	}
	return c.cfg.Margin
}

func (c *Client) validate(r *Request) error {
	for _, err := range []error{checkName("Tenant", r.Tenant), checkName("ID", r.ID), checkTags(r.Tags)} {
		if err != nil {
			return err
		}
	}
	if len(r.User) > maxUser || !storable(r.User) {
		return badField("User must be UTF-8 without NUL, of up to %d bytes", maxUser)
	}
	switch r.Endpoint {
	case OpenAIChat, OpenAIResponses, OpenAIEmbeddings, AnthropicMessages:
	default:
		return badField("Endpoint %.100q is none of this package's", r.Endpoint)
	}
	if _, err := c.provider(r.Endpoint); err != nil {
		return badField("Endpoint: %w", err)
	}
	switch left := r.Deadline.Sub(c.now()); {
	case r.Deadline.IsZero():
		return badField("Deadline is not set")
	case left <= 0:
		return badField("Deadline has passed")
	case r.Deadline.Year() > 9999:
		return badField("Deadline is after the year 9999")
	case r.BatchOnly && left <= 2*c.margin(r):
		return badField("Deadline is in %v, and a BatchOnly request needs more than %v", left.Round(time.Second), 2*c.margin(r))
	}
	return nil
}

func storable(text string) bool { return utf8.ValidString(text) && !strings.Contains(text, "\x00") }

func checkName(field, name string) error {
	switch {
	case name == "":
		return fmt.Errorf("%s is empty", field)
	case len(name) > maxName:
		return fmt.Errorf("%s has %d bytes; the limit is %d", field, len(name), maxName)
	case !storable(name):
		return fmt.Errorf("%s is not UTF-8 without NUL", field)
	}
	return nil
}

func checkTags(tags map[string]string) error {
	if len(tags) > spendcap.MaxTags {
		return badField("Tags has %d tags; the limit is %d", len(tags), spendcap.MaxTags)
	}
	for key, value := range tags {
		if key == "" || len(key) > spendcap.MaxTagKey || len(value) > spendcap.MaxTagValue || !storable(key) || !storable(value) {
			return badField("Tags[%.64q] must be UTF-8 without NUL, with a key of 1 to %d bytes and a value of up to %d",
				key, spendcap.MaxTagKey, spendcap.MaxTagValue)
		}
	}
	return nil
}

// readBody returns a body on one line, and how many inputs it counts as. Its errors quote none of it.
func readBody(endpoint Endpoint, body []byte) (line []byte, inputs int, _ error) {
	var fields map[string]json.RawMessage
	err := json.Unmarshal(body, &fields)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, 0, fmt.Errorf("is not JSON: it goes wrong at byte %d", syntax.Offset)
	}
	switch {
	case err != nil || fields == nil:
		return nil, 0, errors.New("is not a JSON object")
	case !utf8.Valid(body):
		return nil, 0, errors.New("is not JSON: it is not UTF-8")
	case !bytes.HasPrefix(fields["model"], []byte(`"`)):
		return nil, 0, errors.New(`names no "model"`)
	}
	for _, name := range []string{"stream", "background"} {
		if value := string(fields[name]); value != "" && value != "false" && value != "null" {
			return nil, 0, fmt.Errorf("asks for %q, but a batch gives only whole replies", name)
		}
	}
	inputs = 1
	var list []json.RawMessage
	// A list of numbers is the tokens of one input.
	if endpoint == OpenAIEmbeddings && json.Unmarshal(fields["input"], &list) == nil && len(list) > 0 && (list[0][0] == '"' || list[0][0] == '[') {
		inputs = len(list)
	}
	var compact bytes.Buffer
	err = json.Compact(&compact, body)
	return compact.Bytes(), inputs, err
}

// limitFields bound a reply. Embeddings have no output, and Anthropic runs nothing without its limit.
var limitFields = map[Endpoint][]string{
	OpenAIChat:      {"max_completion_tokens", "max_tokens"},
	OpenAIResponses: {"max_output_tokens"},
}

// checkLimit fails for a body whose cost has no bound. A whole batch is in flight at once,
// so replies longer than was held for them could take a tenant far past its cap.
func checkLimit(endpoint Endpoint, body []byte) error {
	names := limitFields[endpoint]
	if names == nil {
		return nil
	}
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(body, &fields) // readBody has passed it
	for _, name := range names {
		if limit, err := strconv.ParseFloat(string(fields[name]), 64); err == nil && limit >= 1 {
			return nil
		}
	}
	return fmt.Errorf("needs a positive %q, since the tenant has a cap", names[0])
}

func (c *Client) isCapped(budgets []spendcap.Budget) bool {
	return !c.cfg.Scheduler.Shadow() && slices.ContainsFunc(budgets, func(b spendcap.Budget) bool { return !b.AlertOnly })
}

// quote returns what a body reserves at the live price, and the function that reads its reply.
func (c *Client) quote(endpoint Endpoint, body []byte) (scheduler.Call, func([]byte) *spendcap.Bill, error) {
	return c.quoter.Quote(&http.Request{
		Method: http.MethodPost, URL: &url.URL{Host: endpoint.provider(), Path: endpoint.path()},
		Header: http.Header{"Content-Type": {"application/json"}},
		Body:   io.NopCloser(bytes.NewReader(body)), ContentLength: int64(len(body)),
	})
}

// inBatch moves a bill to the batch rates. The reply cannot be trusted for that, since
// OpenAI's names the tier "default".
func inBatch(bill *spendcap.Bill) *spendcap.Bill {
	for i := range bill.Parts {
		bill.Parts[i].ServiceTier = spendcap.ServiceTierBatch
	}
	return bill
}
