package fakeprovider

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strings"
	"time"
)

// API is the wire format of a call.
type API string

// The APIs, by the paths that choose them.
const (
	Chat            API = "chat"             // …/chat/completions, …/invocations
	Responses       API = "responses"        // …/responses
	Embeddings      API = "embeddings"       // …/embeddings
	Anthropic       API = "anthropic"        // …/messages
	VertexAnthropic API = "vertex-anthropic" // …/models/{model}:rawPredict, :streamRawPredict
	Gemini          API = "gemini"           // …/models/{model}:generateContent, :streamGenerateContent
	Vertex          API = "vertex"           // the same under …/publishers/
	Bedrock         API = "bedrock"          // /model/{model}/converse, /converse-stream
	Free            API = "free"             // token counting, and every method but POST
)

const defaultOutput = 16

// call is one request, and what the provider has decided about it.
type call struct {
	api         API
	dialect     dialect
	azure       bool // an OpenAI API under /openai/
	model       string
	stream      bool
	streamUsage bool // a chat stream was asked to state its usage
	jsonArray   bool // a Gemini stream without alt=sse
	inputs      int  // to embed
	maxOutput   int64
	usage       Usage
	reply       *string // nil for filler

	index      int
	at         time.Time
	status     int
	fault      Fault
	unit       string // the limit that refused the call
	retryAfter time.Duration
	events     int // sent so far
}

// body holds the fields of every API's request that matter here.
type body struct {
	Model         string `json:"model"`
	Stream        bool   `json:"stream"`
	StreamOptions struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options"`

	MaxTokens           int64 `json:"max_tokens"`
	MaxCompletionTokens int64 `json:"max_completion_tokens"`
	MaxOutputTokens     int64 `json:"max_output_tokens"`
	GenerationConfig    struct {
		MaxOutputTokens int64 `json:"maxOutputTokens"`
	} `json:"generationConfig"`
	InferenceConfig struct {
		MaxTokens int64 `json:"maxTokens"`
	} `json:"inferenceConfig"`

	System   any `json:"system"`
	Messages any `json:"messages"`
	Input    any `json:"input"`
	Contents any `json:"contents"`
}

func readCall(r *http.Request, cfg *Config) *call {
	c := route(r)
	var b body
	err := json.NewDecoder(r.Body).Decode(&b)
	c.read(&b, cfg.Reply)
	switch {
	case c.api == "":
		c.fault = NotFound
	case cfg.Key != "" && credential(r) != cfg.Key:
		c.fault = Unauthorized
	case err != nil || c.model == "":
		c.fault = BadRequest
	}
	if c.api == Free {
		c.fault = None
	}
	return c
}

func route(r *http.Request) *call {
	path := r.URL.Path
	c := &call{status: http.StatusOK, dialect: chat{}, azure: strings.HasPrefix(path, "/openai/")}
	action := path[strings.LastIndexAny(path, "/:")+1:]
	if r.Method != http.MethodPost {
		c.api = Free
		return c
	}
	switch action {
	case "count_tokens", "input_tokens", "countTokens", "count-tokens":
		c.api = Free
	case "completions":
		c.api, c.model = Chat, between(path, "/deployments/", "/")
	case "invocations":
		c.api, c.model = Chat, between(path, "/serving-endpoints/", "/")
	case "responses":
		c.api, c.dialect = Responses, responses{}
	case "embeddings":
		c.api, c.dialect, c.model = Embeddings, embeddings{}, between(path, "/deployments/", "/")
	case "messages":
		c.api, c.dialect = Anthropic, anthropic{}
	case "rawPredict", "streamRawPredict":
		c.api, c.dialect, c.model = VertexAnthropic, anthropic{}, between(path, "/models/", ":")
	case "generateContent", "streamGenerateContent":
		c.api, c.dialect, c.model = Gemini, gemini{}, between(path, "/models/", ":")
		if strings.Contains(path, "/publishers/") {
			c.api = Vertex
		}
		c.jsonArray = r.URL.Query().Get("alt") != "sse"
	case "converse", "converse-stream":
		c.api, c.dialect, c.model = Bedrock, bedrock{}, between(path, "/model/", "/converse")
	}
	c.stream = strings.Contains(action, "stream")
	return c
}

func (c *call) read(b *body, reply func(prompt string) string) {
	c.model = cmp.Or(c.model, b.Model)
	c.stream = (c.stream || b.Stream) && c.api != Embeddings
	c.streamUsage = b.StreamOptions.IncludeUsage
	c.maxOutput = cmp.Or(b.MaxCompletionTokens, b.MaxTokens, b.MaxOutputTokens,
		b.GenerationConfig.MaxOutputTokens, b.InferenceConfig.MaxTokens)

	var prompt strings.Builder
	gatherText(&prompt, list{b.System, b.Messages, b.Input, b.Contents})
	text := prompt.String()
	c.fault = chosenFault(text)
	u, chosen := chosenUsage(text)
	if !chosen {
		u = Usage{Input: tokensIn(text), Output: min(defaultOutput, cmp.Or(c.maxOutput, defaultOutput))}
	}
	if reply != nil && c.api != Embeddings && c.api != Free && c.api != "" {
		if c.reply = new(reply(text)); !chosen {
			u.Output = tokensIn(*c.reply)
		}
	}
	if c.api == Embeddings {
		u, c.inputs = Usage{Input: u.prompt()}, countInputs(b.Input)
	}
	if c.api == Gemini || c.api == Vertex {
		u.Input, u.CacheWrite = u.Input+u.CacheWrite, 0
	}
	c.usage = u
}

// countInputs takes a list of numbers for the tokens of one input.
func countInputs(input any) int {
	if items, _ := input.(list); len(items) > 0 {
		if _, token := items[0].(float64); !token {
			return len(items)
		}
	}
	return 1
}

func tokensIn(text string) int64 { return int64((len(text) + len(word) - 1) / len(word)) }

// gatherText finds the text in messages of any API's shape.
func gatherText(text *strings.Builder, node any) {
	switch node := node.(type) {
	case string:
		text.WriteString(node)
	case list:
		for _, item := range node {
			gatherText(text, item)
		}
	case object:
		gatherText(text, list{node["content"], node["parts"], node["text"]})
	}
}

func credential(r *http.Request) string {
	authorization := r.Header.Get("Authorization")
	return cmp.Or(
		r.Header.Get("X-Api-Key"), r.Header.Get("Api-Key"), r.Header.Get("X-Goog-Api-Key"), r.URL.Query().Get("key"),
		between(authorization, "Credential=", "/"), strings.TrimPrefix(authorization, "Bearer "),
	)
}

// between returns what follows start, up to end. It is empty if start is missing.
func between(s, start, end string) string {
	_, rest, _ := strings.Cut(s, start)
	found, _, _ := strings.Cut(rest, end)
	return found
}
