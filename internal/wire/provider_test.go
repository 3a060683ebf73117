package wire_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/internal/wire"
)

func TestProviderAt(t *testing.T) {
	for host, want := range map[string]string{
		"API.openai.com.": "openai", "eu.api.openai.com": "openai/eu", "ours.services.ai.azure.com": "azure",
		"us-east5-aiplatform.googleapis.com": "vertex_ai", "bedrock-runtime-fips.us-west-2.amazonaws.com": "bedrock/us-west-2",
		"vpce-1.bedrock-runtime.eu-west-2.vpce.amazonaws.com": "bedrock/eu-west-2", "bedrock-mantle.us-east-1.api.aws": "bedrock_mantle",
		"api.openai.com.proxy.test": "", "notopenrouter.ai": "", "s3.amazonaws.com": "", "": "",
	} {
		assert.Equal(t, want, wire.ProviderAt(host), host)
	}
}

func TestRequestThatNeedsOneAccountIsStateful(t *testing.T) {
	for body, want := range map[string]bool{
		`{"previous_response_id":"r"}`: true, `{"conversation":{"id":"c"}}`: true, `{"container":"c"}`: true, `{"cachedContent":"c"}`: true,
		`{"input":[{"content":[{"file_id":"f"}]}]}`: true, `{"messages":[{"content":[{"source":{"file_id":"f"}}]}]}`: true,
		`{"contents":[{"parts":[{"fileData":{"fileUri":"https://generativelanguage.googleapis.com/v1beta/files/f"}}]}]}`: true,
		`{"previous_response_id":null}`: false, `{"tools":[{"container":{"type":"auto"}}]}`: false,
	} {
		assert.Equal(t, want, parse(t, body).Stateful, body)
	}
	assert.Equal(t, "k", parse(t, `{"prompt_cache_key":"k"}`).CacheKey)
}

func FuzzForm(f *testing.F) {
	const field = "--b\r\nContent-Disposition: form-data; name="
	f.Add([]byte(field + "model\r\n\r\nm\r\n" + field + "file; filename=a\r\n\r\nRIFF....WAVEfmt ....\x01\x00\x01\x00@\x1f\x00\x00......\x08\x00\r\n--b--\r\n"))
	f.Add([]byte(field + "size\r\n\r\n5x\r\n" + field + "n\r\n\r\n2\r\n--b--"))
	h := http.Header{"Content-Type": {"multipart/form-data; boundary=b"}}
	e := identify("/v1/audio/transcriptions")
	f.Fuzz(func(t *testing.T, body []byte) {
		r, err := e.ParseRequest(h, body, true)
		if err != nil {
			return
		}
		require.True(t, r.Work.Milliseconds >= 0 && r.Work.SoundBytes <= int64(len(body)) && r.Choices >= 1)
		if edited, err := e.ParseRequest(h, r.WithModel(body, "other"), false); err == nil && r.Model != "" {
			require.Equal(t, "other", edited.Model)
		}
	})
}
