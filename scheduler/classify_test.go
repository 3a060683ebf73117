package scheduler_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/llmsched/llmsched/scheduler"
)

func TestClassifyProviderFailures(t *testing.T) {
	type failures map[string]scheduler.Failure
	for want, cases := range map[scheduler.Class]failures{
		scheduler.ClassRateLimit: {
			"plain 429":                  {Status: 429},
			"OpenAI":                     {Status: 429, Code: "rate_limit_exceeded", Message: "Add a payment method at the billing page."},
			"OpenAI slow down":           {Status: 429, Code: "slow_down", Message: "high demand"},
			"Gemini mentions billing":    {Status: 429, Code: "RESOURCE_EXHAUSTED", Message: "You exceeded your current quota, please check your plan and billing details."},
			"Gemini per minute":          {Status: 429, Code: "GenerateRequestsPerMinutePerProjectPerModel", Message: "available credits"},
			"Bedrock":                    {Status: 429, Code: "ThrottlingException", Message: "Too many tokens, please wait."},
			"Groq names a day":           {Status: 429, Code: "rate_limit_exceeded", Message: "Rate limit reached on tokens per day (TPD)"},
			"Mistral":                    {Status: 429, Code: "1300"},
			"Cerebras":                   {Status: 429, Code: "request_quota_exceeded"},
			"OpenRouter 402 with a wait": {Status: 402, RetryAfter: time.Second},
			"GitHub 403 with a wait":     {Status: 403, RetryAfter: time.Second},
			"in a stream":                {Status: 200, Code: "throttlingException"},
		},
		scheduler.ClassBilling: {
			"OpenAI":              {Status: 429, Code: "insufficient_quota", RetryAfter: time.Second},
			"OpenAI credit":       {Status: 429, Code: "credit_balance_exhausted"},
			"OpenAI spend limit":  {Status: 429, Code: "project_spend_limit_exceeded"},
			"OpenAI usage limit":  {Status: 429, Code: "organization_usage_limit_exceeded"},
			"Anthropic spend":     {Status: 429, Code: "enforced_spend_limit_reached"},
			"Anthropic limits":    {Status: 400, Code: "invalid_request_error", Message: "You have reached your specified API usage limits."},
			"Anthropic workspace": {Status: 400, Message: "You have reached your specified workspace API usage limits. Access returns at 00:00 UTC."},
			"Anthropic credit":    {Status: 400, Code: "invalid_request_error", Message: "Your credit balance is too low."},
			"Gemini per day":      {Status: 429, Code: "GenerateRequestsPerDayPerProjectPerModel-FreeTier", RetryAfter: 48 * time.Second},
			"Bedrock per day":     {Status: 429, Code: "ThrottlingException", Message: "Too many tokens per day, please wait."},
			"Bedrock quota":       {Status: 400, Code: "ServiceQuotaExceededException"},
			"Groq":                {Status: 400, Code: "blocked_api_access"},
			"plain 402":           {Status: 402},
			"Fireworks":           {Status: 412},
			"OpenRouter":          {Status: 429, Message: "Rate limit exceeded: free-models-per-day"},
			"xAI 429":             {Status: 429, Message: "Your team has used all available credits"},
			"xAI 403":             {Status: 403, Message: "Your team has used all available credits"},
			"LiteLLM":             {Status: 400, Code: "budget_exceeded"},
			"in a stream":         {Status: 200, Code: "insufficient_quota"},
		},
		scheduler.ClassTooLarge: {
			"OpenAI 429": {Status: 429, Code: "rate_limit_exceeded", Message: "Request too large for gpt-4o"},
			"OpenAI 400": {Status: 400, Code: "context_length_exceeded"},
			"Groq":       {Status: 413, Code: "rate_limit_exceeded"},
			"Anthropic":  {Status: 400, Code: "invalid_request_error", Message: "prompt is too long: 210000 tokens"},
			"Vertex":     {Status: 400, Code: "INVALID_ARGUMENT", Message: "The input token count (2000000) is above the limit."},
			"Bedrock":    {Status: 400, Code: "ValidationException", Message: "Input is too long for requested model."},
			"Together":   {Status: 403, Message: "Input token count + max_tokens must be less than the context length"},
			"DeepSeek":   {Status: 400, Message: "This model's maximum context length is 65536 tokens."},
		},
		scheduler.ClassOutage: {
			"500": {Status: 500}, "502": {Status: 502}, "503": {Status: 503}, "504": {Status: 504}, "408": {Status: 408},
			"Anthropic":       {Status: 529},
			"Groq":            {Status: 498},
			"Azure":           {Status: 429, Message: "The system is currently experiencing high demand."},
			"Bedrock":         {Status: 429, Code: "ModelNotReadyException"},
			"Mistral":         {Status: 429, Code: "3505", Message: "Service tier capacity exceeded for this model."},
			"in a stream":     {Status: 200, Code: "overloaded_error"},
			"with only words": {Status: 200, Message: "over capacity"},
		},
		scheduler.ClassCredentials: {
			"401": {Status: 401}, "403": {Status: 403}, "Gemini": {Status: 400, Code: "API_KEY_INVALID"},
		},
		scheduler.ClassCaller: {
			"400": {Status: 400}, "404": {Status: 404}, "422": {Status: 422},
			"status before a general code": {Status: 400, Code: "api_error"},
			"a quoted prompt":              {Status: 400, Message: "Invalid value: 'your credit balance is too low'"},
			"a field named for billing":    {Status: 400, Message: "Your credit balance is too low: Extra inputs are not permitted"},
			"a long field, cut short":      {Status: 400, Message: "Your credit balance is too low" + strings.Repeat(".", 990)},
			"a model named for billing":    {Status: 404, Message: "models/credit balance is not found"},
			"flagged billing words":        {Status: 403, Message: "This model requires moderation. Flagged: available credits"},
			"flagged input":                {Status: 403, Message: "This model requires moderation, and your input was flagged."},
			"in a stream":                  {Status: 200, Code: "invalid_request_error"},
		},
		scheduler.ClassUnknown: {"empty": {}, "in a stream": {Status: 200, Code: "new_code"}},
	} {
		for name, failure := range cases {
			assert.Equal(t, want.String(), scheduler.Classify(fmt.Errorf("call: %w", &failure)).String(), name)
		}
	}
}

func TestClassifyOtherErrors(t *testing.T) {
	request := func(err error) error { return &url.Error{Op: "Post", Err: err} }
	for want, errs := range map[scheduler.Class][]error{
		scheduler.ClassOutage: {
			request(&net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}), request(io.EOF), &net.DNSError{}, io.ErrUnexpectedEOF,
			request(&tls.CertificateVerificationError{Err: errors.New("expired")}), request(tls.RecordHeaderError{}),
		},
		scheduler.ClassCancelled: {
			request(context.Canceled), request(context.DeadlineExceeded), request(&scheduler.Refusal{}),
			&net.OpError{Op: "dial", Err: context.DeadlineExceeded},
		},
		scheduler.ClassUnknown: {nil, errors.New("429 rate limit"), io.EOF, request(errors.New("unsupported protocol scheme"))},
	} {
		for _, err := range errs {
			assert.Equal(t, want, scheduler.Classify(err), "%#v", err)
		}
	}
}
