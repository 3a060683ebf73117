package batchapi

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/llmsched/llmsched/scheduler"
)

// The providers' names, as in LiteLLM's price file.
const (
	openAIName    = "openai"
	anthropicName = "anthropic"
)

// clockSkew is how far a provider's clock may be from ours, when a batch is sought by its time.
const clockSkew = 10 * time.Minute

type middleware = func(*http.Request, func(*http.Request) (*http.Response, error)) (*http.Response, error)

// provider is one batch API. An error reply comes as a *rejection.
type provider interface {
	encode(b *batchRow, lines []line) []byte
	// create makes one attempt.
	create(ctx context.Context, b *batchRow, payload []byte) (id string, _ error)
	// find looks for a batch that create may have made, among those not taken. With neither
	// an ID nor absent, it cannot tell yet.
	find(ctx context.Context, b *batchRow, taken map[string]bool) (id string, absent bool, _ error)
	poll(ctx context.Context, id string) (progress, error)
	cancel(ctx context.Context, id string) error
	results(ctx context.Context, b *batchRow, yield func(*answer) error) error
	// forget deletes what the provider keeps of a batch.
	forget(ctx context.Context, b *batchRow) error
	// call makes one attempt at a live call.
	call(ctx context.Context, e Endpoint, body []byte, through middleware) ([]byte, error)
}

// uploader is a provider whose batches are made from a file.
type uploader interface {
	upload(ctx context.Context, b *batchRow, payload []byte) (file string, _ error)
}

func (c *Client) provider(e Endpoint) (provider, error) {
	if p := c.providers[e.provider()]; p != nil {
		return p, nil
	}
	return nil, badField("Config has no client for %s", e.provider())
}

// progress is how a batch stands at the provider.
type progress struct {
	ending, ended bool
	succeeded     int64
	outputs       []string
	causes        []*rejection // why it failed as a whole
}

// answer is the result of one line. With neither a reply nor a failure, the line did not run.
type answer struct {
	customID, requestID string
	reply               []byte
	failure             *rejection
}

// rejection is a provider's error reply. Its text has only the status and the code, since the
// provider's own can quote a prompt.
type rejection struct {
	scheduler.Failure

	body  []byte
	line  int   // the line that is to blame, from 1, or 0
	full  bool  // the queue has no room
	limit int64 // the queue's size, if it was stated
}

func (r *rejection) Unwrap() error { return &r.Failure }

// isCertain reports whether the request surely had no effect.
func (r *rejection) isCertain() bool {
	return r.Status/100 == 4 && r.Status != http.StatusRequestTimeout && r.Status != http.StatusConflict
}

func (r *rejection) outcome() outcome {
	return outcome{Kind: failed, Status: r.Status, Detail: []byte(r.Code), Reply: r.body}
}

func isGone(err error) bool {
	no, ok := errors.AsType[*rejection](err)
	return ok && no.Status == http.StatusNotFound
}

func unlessGone(err error) error {
	if isGone(err) {
		return nil
	}
	return err
}

// maxResultBytes bounds one result. The largest real ones are 2,048 embeddings as text.
const maxResultBytes = 256 << 20

// readResults streams JSON Lines, and closes the body. A line that parse cannot read is
// skipped, so that it holds up no other; the provider's count shows if it was a reply.
func readResults(body io.ReadCloser, parse func([]byte) *answer, yield func(*answer) error) error {
	defer body.Close()
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, maxResultBytes)
	for lines.Scan() {
		if a := parse(lines.Bytes()); a != nil {
			if err := yield(a); err != nil {
				return err
			}
		}
	}
	return lines.Err()
}
