// Package defaults holds the default values that more than one package applies.
package defaults

import "time"

// These are the defaults of breaker.ProviderConfig. A route also applies them when it
// holds back a single tenant.
const (
	ProviderFailures = 3
	ProviderOpenFor  = 30 * time.Second
)
