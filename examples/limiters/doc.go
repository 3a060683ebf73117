// Package limiters measures the scheduler against rate limiters that others
// wrote, and against servers that queue instead of refusing.
//
// The package holds the two workloads, which run through the transport. Its
// tests run them in virtual time or, with -real, against nginx and llama.cpp.
package limiters
