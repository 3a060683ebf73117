package quota_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/quota"
)

var noon = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

// headerCase is a response's headers, recorded or composed as its source says, and their meaning.
type headerCase struct {
	Name    string      `json:"name"`
	Now     time.Time   `json:"now"`
	Headers [][2]string `json:"headers"`
	Limits  []struct {
		Unit      quota.Unit `json:"unit"`
		Limit     int64      `json:"limit"`
		Remaining int64      `json:"remaining"`
		ResetMS   *int64     `json:"reset_ms"`
		WindowS   int64      `json:"window_s"`
	} `json:"limits"`
	RetryAfterMS int64 `json:"retry_after_ms"`
}

func loadCases(tb testing.TB) []headerCase {
	tb.Helper()
	data, err := os.ReadFile("testdata/header-cases.json")
	require.NoError(tb, err)
	var cases []headerCase
	require.NoError(tb, json.Unmarshal(data, &cases))
	require.NotEmpty(tb, cases)
	return cases
}

func (c headerCase) header(spell func(string) string) http.Header {
	h := http.Header{}
	for _, pair := range c.Headers {
		h[spell(pair[0])] = append(h[spell(pair[0])], pair[1])
	}
	return h
}

func (c headerCase) want() []quota.Limit {
	var limits []quota.Limit
	for _, l := range c.Limits {
		limit := quota.Limit{Unit: l.Unit, Limit: l.Limit, Remaining: l.Remaining, Window: time.Duration(l.WindowS) * time.Second}
		if l.ResetMS != nil {
			limit.Reset, limit.HasReset = time.Duration(*l.ResetMS)*time.Millisecond, true
		}
		limits = append(limits, limit)
	}
	return limits
}

// header builds headers from "Name: value" lines, keeping each name as it is spelled.
func header(lines ...string) http.Header {
	h := http.Header{}
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ": ")
		h[name] = append(h[name], value)
	}
	return h
}

func TestEveryDialect(t *testing.T) {
	for _, c := range loadCases(t) {
		t.Run(c.Name, func(t *testing.T) {
			got := quota.Parse(c.header(http.CanonicalHeaderKey), c.Now)
			assert.ElementsMatch(t, c.want(), got.Limits)
			assert.Equal(t, time.Duration(c.RetryAfterMS)*time.Millisecond, got.RetryAfter)

			for _, spell := range []func(string) string{strings.Clone, strings.ToLower, strings.ToUpper} {
				assert.Equal(t, got, quota.Parse(c.header(spell), c.Now), "letter case and map order must not matter")
			}
		})
	}
}

func TestLimitsKeepTheirPlaceAsCountsChange(t *testing.T) {
	for _, counts := range [][2]int64{{10, 20}, {20, 10}} {
		got := quota.Parse(header(
			"x-ratelimit-remaining-tokens-day: 1",
			"x-ratelimit-remaining-tokens-minute: 2",
			fmt.Sprint("x-ratelimit-remaining-project-tokens: ", counts[0]),
			fmt.Sprint("x-ratelimit-remaining-tokens: ", counts[1]),
			"x-ratelimit-remaining-requests: 99",
		), noon)
		assert.Equal(t, []quota.Limit{
			{Unit: quota.Requests, Remaining: 99},
			{Unit: quota.Tokens, Remaining: counts[0]},
			{Unit: quota.Tokens, Remaining: counts[1]},
			{Unit: quota.Tokens, Remaining: 2, Window: time.Minute},
			{Unit: quota.Tokens, Remaining: 1, Window: 24 * time.Hour},
		}, got.Limits)
	}
}

func TestSkewedClockDoesNotChangeAWait(t *testing.T) {
	instants := []string{"2026-03-01T12:00:30Z", "1772366430", "1772366430000", "Sun, 01 Mar 2026 12:00:30 GMT"}
	waitByLocalClock := map[time.Duration]time.Duration{
		-time.Hour:              30 * time.Second,
		-time.Millisecond:       30 * time.Second,
		400 * time.Millisecond:  29600 * time.Millisecond, // agrees with Date, and is finer
		1500 * time.Millisecond: 28500 * time.Millisecond,
		3 * time.Second:         30 * time.Second,
		time.Hour:               30 * time.Second,
	}
	for _, instant := range instants {
		for ahead, want := range waitByLocalClock {
			got := quota.Parse(header(
				"date: Sun, 01 Mar 2026 12:00:00 GMT",
				"Retry-After: Sun, 01 Mar 2026 12:00:30 GMT",
				"X-Ratelimit-Remaining: 0",
				"X-Ratelimit-Reset: "+instant,
			), noon.Add(ahead))
			assert.Equal(t, quota.Snapshot{RetryAfter: want, Limits: []quota.Limit{{Reset: want, HasReset: true}}}, got,
				"reset %s, local clock ahead by %v", instant, ahead)
		}
	}
}

func TestUnreadableDateLeavesTheLocalClockInCharge(t *testing.T) {
	got := quota.Parse(header("Date: yesterday", "Retry-After: Sun, 01 Mar 2026 12:00:30 GMT"), noon)
	assert.Equal(t, 30*time.Second, got.RetryAfter)
}

func TestNonsenseCountIsUnknownNotZero(t *testing.T) {
	for _, value := range []string{"-1", "", " ", ",", ".", "1.", "None", "NaN", "0x10", "1e3", "1 000", "29,000", "1,000,000", "9223372036854775808", "٣"} {
		got := quota.Parse(header("X-Ratelimit-Limit-Tokens: 100", "X-Ratelimit-Remaining-Tokens: "+value, "X-Ratelimit-Reset-Tokens: 0"), noon)
		assert.Empty(t, got.Limits, "remaining %q", value)
	}
}

func TestNonsenseResetIsUnknownNotZero(t *testing.T) {
	for _, value := range []string{"-1", "soon", "5 s", "2026-13-01T00:00:00Z", "9999-01-01T00:00:00Z", "9223372036854775807", "999999999999"} {
		got := quota.Parse(header("X-Ratelimit-Remaining: 5", "X-Ratelimit-Reset: "+value), noon)
		assert.Equal(t, []quota.Limit{{Remaining: 5}}, got.Limits, "reset %q", value)
	}
}

func TestRarerSpellings(t *testing.T) {
	tests := map[string]struct {
		header http.Header
		want   quota.Snapshot
	}{
		"Azure's reset with an extra hyphen": {
			header("x-ratelimit-remaining-tokens: 5", "x-rate-limit-reset-tokens: 7"),
			quota.Snapshot{Limits: []quota.Limit{{Unit: quota.Tokens, Remaining: 5, Reset: 7 * time.Second, HasReset: true}}},
		},
		"Anthropic's separate pools are not the route's quota": {
			header("anthropic-priority-input-tokens-remaining: 0", "anthropic-fast-output-tokens-remaining: 0"),
			quota.Snapshot{},
		},
		"a window with no unit counts requests": {
			header("X-RateLimit-Remaining-Hour: 9223372036854775807"),
			quota.Snapshot{Limits: []quota.Limit{{Remaining: 1<<63 - 1, Window: time.Hour}}},
		},
		"dates joined by a proxy": {
			header("Retry-After: Sun, 01 Mar 2026 12:00:40 GMT, 3, Sun, 01 Mar 2026 12:00:10 GMT"),
			quota.Snapshot{RetryAfter: 40 * time.Second},
		},
		"the least fraction rounds up": {
			header("Retry-After: 1.0000000000001"),
			quota.Snapshot{RetryAfter: 1001 * time.Millisecond},
		},
		"an IETF limit that carries its own window": {
			header("RateLimit-Limit: 100;w=60", "RateLimit-Remaining: 4"),
			quota.Snapshot{Limits: []quota.Limit{{Limit: 100, Remaining: 4, Window: time.Minute}}},
		},
		"a malformed IETF line costs only itself": {
			header(`RateLimit: "a";r=`, `RateLimit: "b";r=3;t=999999999999999`, `RateLimit: "c";r=-1`),
			quota.Snapshot{Limits: []quota.Limit{{Remaining: 3}}},
		},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) { assert.Equal(t, test.want, quota.Parse(test.header, noon)) })
	}
}

func TestAFloodOfLimitsIsGarbage(t *testing.T) {
	h := header("Retry-After: 1")
	for i := range 32 {
		h.Set(fmt.Sprintf("X-Ratelimit-Scope%d-Remaining-Tokens", i), "1")
	}
	assert.Len(t, quota.Parse(h, noon).Limits, 32)
	h.Set("RateLimit", `"one more";r=1`)
	assert.Equal(t, quota.Snapshot{RetryAfter: time.Second}, quota.Parse(h, noon))
}

func FuzzParse(f *testing.F) {
	for _, c := range loadCases(f) {
		var lines []string
		for _, pair := range c.Headers {
			lines = append(lines, pair[0]+": "+pair[1])
		}
		f.Add(strings.Join(lines, "\n"), c.Now.Unix())
	}
	for _, value := range []string{`%"`, `%"%`, `%"%a`, `@`, `a;b=@`, `a=:`, `(a`, `-`, `a;r=1.`} {
		f.Add("RateLimit: "+value, int64(0))
	}
	f.Fuzz(func(t *testing.T, text string, unix int64) {
		lines, now := strings.Split(text, "\n"), time.Unix(unix, 0)
		h := header(lines...)
		got := quota.Parse(h, now)

		require.Equal(t, header(lines...), h, "the headers are only read")
		require.Equal(t, got, quota.Parse(h, now), "map order must not matter")
		require.Equal(t, got, quota.Parse(header(append(lines, lines...)...), now), "a repeated line says nothing new")
		require.GreaterOrEqual(t, got.RetryAfter, time.Duration(0))
		for _, l := range got.Limits {
			require.GreaterOrEqual(t, min(l.Limit, l.Remaining, int64(l.Reset), int64(l.Window)), int64(0), "%+v", l)
			require.True(t, l.HasReset || l.Reset == 0, "%+v", l)
			require.LessOrEqual(t, l.Unit, quota.OutputTokens)
		}
	})
}

func TestEpochResetBefore2001IsATimeIfTheClockAgrees(t *testing.T) {
	now := time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)
	for _, reset := range []string{"946684830", "946684830000", "30"} {
		header := http.Header{"X-Ratelimit-Remaining": {"5"}, "X-Ratelimit-Reset": {reset}}
		assert.Equal(t, 30*time.Second, quota.Parse(header, now).Limits[0].Reset, reset)
	}
}
