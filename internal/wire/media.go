package wire

import (
	"bytes"
	"unicode/utf8"

	"github.com/llmsched/llmsched/spendcap"
)

// openAIMedia is OpenAI's images, video, speech and transcription, and the servers
// that copy them. Newer models report tokens. For the others, the request or the
// body of the reply shows what is billed.
var openAIMedia = api{
	operations: []operation{
		{paths: "/images/generations /images/edits /images/variations", kind: Image, defaults: func(r *Request) { r.DefaultModel = "dall-e-2" }},
		{paths: "/images", kind: Image, provider: "openrouter"},
		{paths: "/videos", kind: Video, creates: true, defaults: func(r *Request) { r.DefaultModel = "sora-2" }},
		{paths: "/videos/generations /videos/edits /videos/extensions /videos/*/remix", kind: Video, creates: true},
		{paths: "/audio/speech", kind: Speech},
		{paths: "/audio/transcriptions /audio/translations", kind: Transcription},
	},

	request: []requestField{
		{"size tools.size", func(r *Request, v value) {
			width, height, _ := bytes.Cut(v.raw, []byte("x"))
			r.Work.Width, r.Work.Height = side(width), side(height)
		}},
		{"quality tools.quality", readQuality},
		{"seconds duration", readSeconds},
		{"input text", func(r *Request, v value) {
			if r.kind == Speech && v.first == '"' {
				r.Work.Characters += int64(utf8.RuneCount(unescape(v.raw)))
			}
		}},
		{"input_audio.data", func(r *Request, v value) { r.Work.SoundBytes += int64(len(v.raw)) * 3 / 4 }},
	},

	usage: []replyField{
		{"input_tokens_details.image_tokens", amount(spendcap.ImageInputTokens)},
		{"output_tokens_details.image_tokens", amount(spendcap.ImageOutputTokens)},
		{"input_token_details.audio_tokens input_tokens_details.audio_tokens", amount(spendcap.AudioInputTokens)},
		{"seconds", soundSeconds},
	},
	reply: []replyField{
		{"data.b64_json?", eachPresent(spendcap.Images)},
		{"data.url?", func(d *document, _ value) {
			d.links++
			d.state(spendcap.Images, d.links)
		}},
		{"duration", soundSeconds},
	},
}

func readQuality(r *Request, v value) { r.Work.Quality = label(v) }

// side reads an image's width or height, or returns 0.
func side(raw []byte) int64 {
	const longest = 1 << 16
	n, _ := requestCount(raw)
	return min(n, longest)
}
