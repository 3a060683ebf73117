package wire_test

import (
	"cmp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/llmsched/llmsched/internal/wire"
)

var signals = map[string]wire.Signal{
	": keep-alive\n\nevent: ping\ndata: {\"type\": \"ping\"}\n\n":                           wire.Quiet,
	"\ufeffdata: {\"choices\":[],\"prompt_filter_results\":[{}]}\r\n\r\n":                   wire.Quiet,
	`data: {"choices":[{"delta":{"role":"assistant","content":"","refusal":null}}]}` + "\n": wire.Quiet,
	`data: {"type":"response.created","x":"` + strings.Repeat("x", 9000) + "\"}\n":          wire.Quiet,
	`data: {"choices":[{"delta":{"reasoning_content":"hm"}}]}` + "\n":                       wire.Output,
	`data: {"choices":[{"delta":{"tool_calls":[{}]}}]}` + "\n":                              wire.Output,
	`data: {"candidates":[{}]}` + "\n" + `data: {"error":{"code":500}}` + "\n":              wire.Output,
	"data: [DONE]\n": wire.Output,
	`data: {"type":"message_start"}` + "\n" + `data: {"type":"error"}` + "\n": wire.Failed,
	`data: {"type":"response.failed"}` + "\n":                                 wire.Failed,
}

func firstSignal(stream string, size int) (signal wire.Signal) {
	var p wire.OutputDetector
	for ; len(stream) > 0; stream = stream[min(size, len(stream)):] {
		signal = cmp.Or(signal, p.Write([]byte(stream[:min(size, len(stream))])))
	}
	return signal
}

func TestPulseTellsOutputFromTheRest(t *testing.T) {
	for stream, want := range signals {
		for _, size := range []int{1, 7, len(stream)} {
			assert.Equal(t, want, firstSignal(stream, size), "%.80q in pieces of %d", stream, size)
		}
	}
}

func FuzzPulseMissesNoOutputAfterAnyStart(f *testing.F) {
	for stream := range signals {
		f.Add(stream, uint8(3))
	}
	f.Fuzz(func(t *testing.T, start string, size uint8) {
		assert.NotEqual(t, wire.Quiet, firstSignal(start+"\ndata: text\n", int(size)+1))
	})
}
