package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestScoresFollowTheBills(t *testing.T) {
	const exchange = `{"method":"POST","url":"https://provider.test/v1/chat/completions","request_body":"{\"model\":\"%s\"}","status":200,
		"response_body":"{\"usage\":{\"prompt_tokens\":100,\"completion_tokens\":0}}",
		"want":{"provider":"p","billable":true,"price_key_from":"request","want_cost_nano_usd":%d}}`
	score := func(exchanges string) (string, error) {
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(dir, "litellm-prices.json"), []byte(`{"m":{"input_cost_per_token":0.001}}`), 0o600))
		require.NoError(t, os.WriteFile(filepath.Join(dir, "exchanges.jsonl"), []byte(exchanges), 0o600))
		var out strings.Builder
		err := run(&out, dir, true)
		return strings.Join(strings.Fields(out.String()), " "), err
	}
	right := fmt.Sprintf(exchange, "m", 100_000_000)
	out, err := score(right)
	require.NoError(t, err)
	assert.Contains(t, out, "all 1 100.0% 100.0% 0.0% 0.0%")

	out, err = score(right + right + fmt.Sprintf(exchange, "m", 300_000_000) + fmt.Sprintf(exchange, "unpriced", 100_000_000))
	assert.Contains(t, out, "all 4 50.0% 50.0% 25.0% 25.0%")
	for _, fault := range []string{"right is 50.0%", "total is 50.0%", "unmarked is 25.0%", "refused is 25.0%", "exchange 3 ran up a bill of 3.00"} {
		assert.ErrorContains(t, err, fault)
	}
}
