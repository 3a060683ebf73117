package batchapi

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"

	"github.com/llmsched/llmsched/scheduler"
)

type anthropicAPI struct{ client *anthropic.Client }

func (anthropicAPI) encode(b *batchRow, lines []line) []byte {
	body := []byte(`{"requests":[`)
	for _, l := range lines {
		body = fmt.Appendf(body, `{"custom_id":%q,"params":%s},`, b.customID(l.ID), l.Body)
	}
	return append(bytes.TrimSuffix(body, []byte(",")), "]}"...)
}

// create sends the bodies as they are: the SDK's types would drop fields that they do not know.
func (a anthropicAPI) create(ctx context.Context, _ *batchRow, payload []byte) (string, error) {
	made, err := a.client.Messages.Batches.New(ctx, anthropic.MessageBatchNewParams{},
		option.WithRequestBody("application/json", payload), option.WithMaxRetries(0))
	if err == nil && made != nil {
		return made.ID, nil
	}
	err = anthropicError(err)
	if no, ok := errors.AsType[*rejection](err); ok {
		no.full = scheduler.Classify(no) == scheduler.ClassRateLimit
	}
	return "", err
}

// find has no label to go by. A batch of the right time and size may be another program's,
// so it is neither adopted nor cancelled until it has ended and a result shows our token.
func (a anthropicAPI) find(ctx context.Context, b *batchRow, taken map[string]bool) (id string, absent bool, _ error) {
	absent = true
	list := a.client.Messages.Batches.ListAutoPaging(ctx, anthropic.MessageBatchListParams{Limit: anthropic.Int(100)})
	for list.Next() && !list.Current().CreatedAt.Before(b.SentAt.Add(-clockSkew)) {
		found := list.Current()
		n := found.RequestCounts
		switch {
		case taken[found.ID] || found.CreatedAt.After(b.SentAt.Add(createWindow+clockSkew)):
		case n.Processing+n.Succeeded+n.Errored+n.Canceled+n.Expired != int64(b.Lines):
		case found.ProcessingStatus != anthropic.MessageBatchProcessingStatusEnded:
			absent = false
		default:
			if ours, err := a.owns(ctx, b, found.ID); ours || err != nil {
				return found.ID, false, err
			}
		}
	}
	return "", absent, anthropicError(list.Err())
}

func (a anthropicAPI) owns(ctx context.Context, b *batchRow, id string) (ours bool, _ error) {
	enough := errors.New("one result is enough")
	err := a.results(ctx, &batchRow{RemoteID: id}, func(first *answer) error {
		_, ours = b.requestOf(first.customID)
		return enough
	})
	if errors.Is(err, enough) {
		return ours, nil
	}
	// A batch that has just been deleted is not in the next list.
	return false, cmp.Or(err, errMissing)
}

func (a anthropicAPI) poll(ctx context.Context, id string) (progress, error) {
	got, err := a.client.Messages.Batches.Get(ctx, id, anthropic.MessageBatchGetParams{})
	if err != nil || got == nil {
		return progress{}, anthropicError(err)
	}
	return progress{
		ending:    got.ProcessingStatus == anthropic.MessageBatchProcessingStatusCanceling,
		ended:     got.ProcessingStatus == anthropic.MessageBatchProcessingStatusEnded,
		succeeded: got.RequestCounts.Succeeded,
	}, nil
}

func (a anthropicAPI) cancel(ctx context.Context, id string) error {
	_, err := a.client.Messages.Batches.Cancel(ctx, id, anthropic.MessageBatchCancelParams{})
	return anthropicError(err)
}

// results reads the lines itself, since the SDK's stream stops for good at one that it cannot read.
func (a anthropicAPI) results(ctx context.Context, b *batchRow, yield func(*answer) error) error {
	var resp *http.Response
	path := "v1/messages/batches/" + url.PathEscape(b.RemoteID) + "/results"
	if err := a.client.Get(ctx, path, nil, &resp, option.WithHeader("Accept", "application/x-jsonl")); err != nil {
		return anthropicError(err)
	}
	return readResults(resp.Body, anthropicAnswer, yield)
}

func anthropicAnswer(text []byte) *answer {
	var l struct {
		CustomID string `json:"custom_id"`
		Result   struct {
			Type           string
			Message, Error json.RawMessage
		}
	}
	if json.Unmarshal(text, &l) != nil {
		return nil
	}
	a := &answer{customID: l.CustomID}
	switch l.Result.Type {
	case "succeeded":
		a.reply = l.Result.Message
	case "errored":
		a.failure = anthropicRejection(0, l.Result.Error)
	}
	return a
}

func (a anthropicAPI) forget(ctx context.Context, b *batchRow) error {
	if b.RemoteID == "" {
		return nil
	}
	_, err := a.client.Messages.Batches.Delete(ctx, b.RemoteID, anthropic.MessageBatchDeleteParams{})
	return unlessGone(anthropicError(err))
}

func (a anthropicAPI) call(ctx context.Context, e Endpoint, body []byte, through middleware) (reply []byte, err error) {
	err = a.client.Post(ctx, e.path()[1:], body, &reply, option.WithMaxRetries(0), option.WithMiddleware(through))
	return reply, anthropicError(err)
}

func anthropicError(err error) error {
	if e, ok := errors.AsType[*anthropic.Error](err); ok {
		return anthropicRejection(e.StatusCode, []byte(e.RawJSON()))
	}
	return err
}

// anthropicStatus gives a failed line the status that its error has in a live call.
var anthropicStatus = map[string]int{
	"invalid_request_error": 400, "authentication_error": 401, "billing_error": 402, "permission_error": 403,
	"not_found_error": 404, "request_too_large": 413, "rate_limit_error": 429, "timeout_error": 504, "overloaded_error": 529,
}

func anthropicRejection(status int, body []byte) *rejection {
	var e struct {
		Error struct{ Type, Message string }
	}
	_ = json.Unmarshal(body, &e) // an error in another form has no code
	status = cmp.Or(status, anthropicStatus[e.Error.Type], http.StatusInternalServerError)
	return &rejection{Failure: scheduler.Failure{Status: status, Code: e.Error.Type, Message: e.Error.Message}, body: body}
}
