// Package transport puts a scheduler under any model client that accepts an http.Client.
// Put the tenant on the request's context with [WithTenant]. The transport then finds
// the model, estimates the cost, waits for a permit, retries, falls back, and charges
// what the reply says was used.
//
// It knows the APIs of OpenAI and the servers compatible with it, Azure, Anthropic,
// Gemini, Vertex, Bedrock, Cohere and Mistral. Besides text, it meters embeddings,
// images, video, speech, transcription, reranking and OCR. A [Meter] adds another
// endpoint.
//
// # Guarantees
//
// The caller's request is never changed. A successful reply is metered as the caller
// reads it, in bounded memory. The start of a stream is held back until its first
// output, so that an error before that can be retried. All later bytes reach the caller
// as they arrive.
//
// A call is settled once: when its body ends or is closed, its context ends or its
// tenant's timeout passes, whichever is first. Usage that the provider did not report in
// full is charged as an estimate and marked so. Nothing is retried once a reply has been
// returned, and the known SDKs are kept from adding retries of their own.
//
// If a request's context holds a permit, the request uses that permit. The transport
// adds the request's cost to it, and leaves retries and the call of Done to the permit's
// holder.
//
// # Limits
//
// Request bodies are held in memory. Estimates are rough, above all for media and for
// input that the provider stores, such as an earlier response. If the cost of an
// endpoint cannot be read, as with a provider's batches or a WebSocket, a tenant with a
// cap is refused with [ErrUnmetered].
//
// A Transport is safe for concurrent use, and a reply's body may be closed while it is
// being read.
package transport
