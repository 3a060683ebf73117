// Package stack has tests that put the real SDKs together with schedtest, otelsched and
// riverqueue. None of those modules should require the others, or an SDK.
package stack
