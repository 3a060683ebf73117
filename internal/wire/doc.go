// Package wire reads what model providers' HTTP APIs send and receive: which
// endpoint a request is for, what it may cost, what a reply says was used, and
// what an error says went wrong.
//
// A request is read whole. A reply is read as it passes, in pieces of any size
// and in bounded memory. Both go through one JSON scanner that finds values by
// their place in the document, so a "usage" key inside tool arguments is text.
//
// Each API has a file that lists its paths and fields; api.go merges them.
//
// The package knows nothing of the scheduler and holds no policy.
package wire

// MaxTokens bounds every count that this package returns.
const MaxTokens = 1 << 40
