package wire_test

import (
	"net/http"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/internal/lab/wiretest"
	"github.com/llmsched/llmsched/internal/wire"
)

var errorBodies = map[string]wire.Error{
	`{"error":{"message":"m","type":"insufficient_quota","code":"credit_balance_exhausted"}}`: {
		Code: "credit_balance_exhausted", Type: "insufficient_quota", Message: "m",
	},
	`{"type":"error","error":{"type":"rate_limit_error","details":{"error_code":"enforced_spend_limit_reached"}}}`: {
		Code: "enforced_spend_limit_reached", Type: "rate_limit_error",
	},
	`[{"error":{"code":429,"status":"RESOURCE_EXHAUSTED","details":[{"violations":[{"quotaId":"APerMinute"},{"quotaId":"APerDay"}]},{"retryDelay":"48s"}]}}]`: {
		Status: 429, Code: "APerDay", Type: "RESOURCE_EXHAUSTED", RetryAfter: 49 * time.Second,
	},
	`{"error":{"details":[{"retryDelay":"1.25s"}]}}`: {RetryAfter: 1250 * time.Millisecond},
	`{"error":{"code":429,"metadata":{"headers":{"X-RateLimit-Remaining":"0"}}}}`: {
		Status: 429, Header: http.Header{"X-Ratelimit-Remaining": {"0"}},
	},
	`{"error":{"type":"rate_limit_exceeded","retry_after":15}}`: {Code: "rate_limit_exceeded", RetryAfter: 15 * time.Second},
	`{"retry_after":1e300}`: {},
	`{"object":"error","message":"m","type":"rate_limited","code":"1300"}`: {Code: "1300", Type: "rate_limited", Message: "m"},
	`{"__type":"com.amazon#ThrottlingException","Message":"m"}`:            {Code: "ThrottlingException", Message: "m"},
	`{"code":"c","error":"m"}`:                                             {Code: "c", Message: "m"},
	`<h1>Bad gateway</h1>`:                                                 {Message: `<h1>Bad gateway</h1>`},
	`{"retry_after":1`:                                                     {Message: `{"retry_after":1`},
}

func TestParseError(t *testing.T) {
	for body, want := range errorBodies {
		assert.Equal(t, want, wire.ParseError(nil, []byte(body)), body)
		assert.Equal(t, want, wire.ParseError(header(jsonType, "gzip"), []byte(wiretest.Gzip(t, body))), body)
	}
	amazon := http.Header{"X-Amzn-Errortype": {"ThrottlingException:http://example.com/"}}
	assert.Equal(t, wire.Error{Code: "ThrottlingException", Message: "m"}, wire.ParseError(amazon, []byte(`{"message":"m"}`)))
}

func FuzzError(f *testing.F) {
	for body := range errorBodies {
		f.Add(body)
	}
	f.Add(strings.Repeat("é", 2000))
	f.Fuzz(func(t *testing.T, body string) {
		e := wire.ParseError(nil, []byte(body))
		require.GreaterOrEqual(t, e.RetryAfter, time.Duration(0))
		require.LessOrEqual(t, len(e.Message), 1<<10)
		require.True(t, utf8.ValidString(e.Message))
	})
}
