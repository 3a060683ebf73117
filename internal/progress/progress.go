// Package progress lets the transport tell a permit what is output and what is not,
// which it knows better than a status does.
package progress

import "context"

// Watch follows the requests of one permit.
type Watch interface {
	// Sending says that a request is going out, perhaps on a tenant's own key. From then on a
	// 2xx status does not count as output. Only a stream can stall.
	Sending(stream, ownKey bool)
	// Output says that the reply has produced output.
	Output()
	// Waiting says whether anybody is waiting for the provider. A stream does not
	// stall while its reader is away.
	Waiting(bool)
	// CanStall reports whether the attempt is given up if it shows no output.
	CanStall() bool
}

// Key is the key under which a permit's context holds its Watch.
type Key struct{}

// From returns the Watch of the permit that ctx descends from.
func From(ctx context.Context) Watch {
	watch, _ := ctx.Value(Key{}).(Watch)
	return watch
}
