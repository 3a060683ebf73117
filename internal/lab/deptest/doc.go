// Package deptest holds the test that keeps the root module light. The modules
// that a user of scheduler may inherit are listed in testdata/allowed.txt.
package deptest
