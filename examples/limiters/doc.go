// Package limiters measures the scheduler against rate limiters that others
// wrote, and against servers that queue instead of refusing.
//
// The package holds the two workloads, which run through the transport. Its
// tests run them in virtual time or, with -real, against nginx and llama.cpp.
//
// In virtual time a seed repeats a run exactly: each call draws from its own random
// source, and no two callers start at the same instant.
package limiters
