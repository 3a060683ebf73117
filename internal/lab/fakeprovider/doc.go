// Package fakeprovider is a model provider for tests and demos: an
// [net/http.Handler] that real SDKs can talk to.
//
// The request's path chooses the API: OpenAI chat, responses and embeddings,
// Azure OpenAI, Anthropic, Gemini, Vertex or Bedrock Converse, each plain or
// streamed. The provider enforces rate limits with that API's headers and error
// bodies, fails on demand, and keeps a log and a bill.
//
// It is the judge of the library's counts, so it uses the standard library alone
// and must never import the packages that it is used to test. It follows the
// providers' documents and recorded replies; it does not show how a live
// provider behaves.
//
// A Provider is safe for concurrent use.
package fakeprovider
