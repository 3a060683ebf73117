// Package pools measures a pool of keys beside round robin over the same keys. Its
// tests run on virtual time through the transport, against the fake provider's
// limits. With -pools.full they run for longer and print the scoreboard's figures.
package pools
