package batchapi

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/llmsched/llmsched/scheduler"
)

type openAI struct{ client *openai.Client }

const (
	// labelKey is the key of a batch's metadata that holds its token.
	labelKey = "llmsched"
	// fileLife removes an input file that we never get to delete.
	fileLife = 7 * 24 * time.Hour
)

func fileName(b *batchRow) string { return "llmsched-" + b.Token + ".jsonl" }

func (openAI) encode(b *batchRow, lines []line) (file []byte) {
	for _, l := range lines {
		file = fmt.Appendf(file, `{"custom_id":%q,"method":"POST","url":%q,"body":%s}`+"\n", b.customID(l.ID), b.Endpoint.path(), l.Body)
	}
	return file
}

func (o openAI) upload(ctx context.Context, b *batchRow, payload []byte) (string, error) {
	file, err := o.client.Files.New(ctx, openai.FileNewParams{
		File: openai.File(bytes.NewReader(payload), fileName(b), "application/jsonl"), Purpose: openai.FilePurposeBatch,
		ExpiresAfter: openai.FileNewParamsExpiresAfter{Seconds: int64(fileLife.Seconds())},
	}, option.WithMaxRetries(0))
	if err != nil {
		return "", openAIError(err)
	}
	return file.ID, nil
}

func (o openAI) create(ctx context.Context, b *batchRow, _ []byte) (string, error) {
	made, err := o.client.Batches.New(ctx, openai.BatchNewParams{
		InputFileID: b.InputFile, Endpoint: openai.BatchNewParamsEndpoint(b.Endpoint.path()),
		CompletionWindow: openai.BatchNewParamsCompletionWindow24h, Metadata: map[string]string{labelKey: b.Token},
	}, option.WithMaxRetries(0))
	if err != nil || made == nil {
		return "", openAIError(err)
	}
	return made.ID, nil
}

func (o openAI) find(ctx context.Context, b *batchRow, _ map[string]bool) (id string, absent bool, _ error) {
	list := o.client.Batches.ListAutoPaging(ctx, openai.BatchListParams{Limit: openai.Int(100)})
	for list.Next() && list.Current().CreatedAt >= b.SentAt.Add(-clockSkew).Unix() {
		if found := list.Current(); found.Metadata[labelKey] == b.Token {
			return found.ID, false, nil
		}
	}
	return "", true, openAIError(list.Err())
}

func (o openAI) poll(ctx context.Context, id string) (progress, error) {
	got, err := o.client.Batches.Get(ctx, id)
	if err != nil || got == nil {
		return progress{}, openAIError(err)
	}
	p := progress{succeeded: got.RequestCounts.Completed}
	switch got.Status {
	case openai.BatchStatusFailed:
		for _, e := range got.Errors.Data {
			no := openAIRejection(http.StatusBadRequest, e.Code, e.Message, []byte(e.RawJSON()))
			no.line, p.causes = int(e.Line), append(p.causes, no)
		}
		if p.ended = true; p.causes == nil {
			p.causes = append(p.causes, openAIRejection(http.StatusInternalServerError, "batch_failed", "", nil))
		}
	case openai.BatchStatusCompleted, openai.BatchStatusExpired, openai.BatchStatusCancelled:
		p.ended = true
	case openai.BatchStatusCancelling, openai.BatchStatusFinalizing:
		p.ending = true
	default:
	}
	for _, file := range []string{got.OutputFileID, got.ErrorFileID} {
		if file != "" {
			p.outputs = append(p.outputs, file)
		}
	}
	return p, nil
}

func (o openAI) cancel(ctx context.Context, id string) error {
	_, err := o.client.Batches.Cancel(ctx, id)
	return openAIError(err)
}

func (o openAI) results(ctx context.Context, b *batchRow, yield func(*answer) error) error {
	for _, file := range b.Outputs {
		resp, err := o.client.Files.Content(ctx, file) //nolint:bodyclose // readResults closes it
		if err != nil {
			return openAIError(err)
		}
		if err := readResults(resp.Body, openAIAnswer, yield); err != nil {
			return err
		}
	}
	return nil
}

func openAIAnswer(text []byte) *answer {
	type fault struct{ Code, Type, Message string }
	var l struct {
		CustomID string `json:"custom_id"`
		Error    json.RawMessage
		Response *struct {
			StatusCode int16  `json:"status_code"`
			RequestID  string `json:"request_id"`
			Body       json.RawMessage
		}
	}
	if json.Unmarshal(text, &l) != nil {
		return nil
	}
	a := &answer{customID: l.CustomID}
	// In both cases below, an error in another form has no code, and is delivered as it is.
	switch r := l.Response; {
	case r == nil:
		var e fault
		_ = json.Unmarshal(l.Error, &e)
		if e.Code != "batch_expired" && e.Code != "batch_cancelled" {
			a.failure = openAIRejection(http.StatusInternalServerError, e.Code, e.Message, l.Error)
		}
	case r.StatusCode/100 == 2:
		a.requestID, a.reply = r.RequestID, r.Body
	default:
		var body struct{ Error fault }
		_ = json.Unmarshal(r.Body, &body)
		a.requestID = r.RequestID
		a.failure = openAIRejection(int(r.StatusCode), cmp.Or(body.Error.Code, body.Error.Type), body.Error.Message, r.Body)
	}
	return a
}

func (o openAI) forget(ctx context.Context, b *batchRow) error {
	files := append([]string{b.InputFile}, b.Outputs...)
	if b.Uploads > 1 || b.Uploads == 1 && b.InputFile == "" {
		// An upload whose reply was lost may have left a file.
		list := o.client.Files.ListAutoPaging(ctx, openai.FileListParams{Purpose: openai.String("batch"), Order: openai.FileListParamsOrderDesc})
		for list.Next() && list.Current().CreatedAt >= b.PackedAt.Add(-clockSkew).Unix() {
			if file := list.Current(); file.Filename == fileName(b) && file.ID != b.InputFile {
				files = append(files, file.ID)
			}
		}
		if err := list.Err(); err != nil {
			return openAIError(err)
		}
	}
	for _, file := range files {
		if file == "" {
			continue
		}
		if _, err := o.client.Files.Delete(ctx, file); unlessGone(openAIError(err)) != nil {
			return openAIError(err)
		}
	}
	return nil
}

func (o openAI) call(ctx context.Context, e Endpoint, body []byte, through middleware) (reply []byte, err error) {
	err = o.client.Post(ctx, strings.TrimPrefix(e.path(), "/v1/"), body, &reply, option.WithMaxRetries(0), option.WithMiddleware(through))
	return reply, openAIError(err)
}

func openAIError(err error) error {
	if e, ok := errors.AsType[*openai.Error](err); ok {
		return openAIRejection(e.StatusCode, cmp.Or(e.Code, e.Type), e.Message, []byte(e.RawJSON()))
	}
	return err
}

var statedLimit = regexp.MustCompile(`Limit: ([\d,]{1,19})`)

func openAIRejection(status int, code, message string, body []byte) *rejection {
	no := &rejection{Failure: scheduler.Failure{Status: status, Code: code, Message: message}, body: body, full: code == "token_limit_exceeded"}
	if found := statedLimit.FindStringSubmatch(message); no.full && found != nil {
		no.limit, _ = strconv.ParseInt(strings.ReplaceAll(found[1], ",", ""), 10, 56) // 0 means not stated
	}
	return no
}
