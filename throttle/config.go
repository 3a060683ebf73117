package throttle

import (
	"fmt"
	"math"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/llmsched/llmsched/quota"
)

// Values for Config.Reserve.
const (
	// DefaultReserve is what a Reserve of 0 stands for.
	DefaultReserve = 0.2
	// NoReserve lets batch calls use everything. So does any negative value.
	NoReserve = -1.0
)

const defaultMaxPause = 10 * time.Minute

// Config describes one route. The zero value follows the provider's headers
// and 429s, and needs nothing else.
type Config struct {
	// Clock tells the time. Nil means the system clock.
	Clock clock.Clock
	// Reserve is the share of every limit, and of the slots, that batch calls
	// leave to interactive ones. It is below 1. 0 means DefaultReserve; for none,
	// use NoReserve.
	Reserve float64
	// MaxInFlight is the number of slots. 0 means that interactive calls have
	// no limit, and that batch calls get one only if their latency shows that the
	// server queues.
	MaxInFlight int
	// IgnoreLatency stops the Throttle from learning such a limit from latency.
	IgnoreLatency bool
	// Limits apply on top of whatever the provider reports.
	Limits []Limit
	// FreeCacheReads says that tokens read from the provider's prompt cache do
	// not count against Limits. Since any prompt may be cached, no call is then
	// refused for the size of its input.
	FreeCacheReads bool
	// MaxPause is the longest that anything the provider has said can hold
	// every call back. After it, one call goes out as a probe. 0 means 10
	// minutes.
	MaxPause time.Duration
}

// Limit is a limit that the caller knows of: a bucket that holds Max units and
// refills evenly in Per.
type Limit struct {
	Unit quota.Unit
	Max  int64
	// Per is the time in which an empty bucket refills. 0 means a minute.
	Per time.Duration
}

func (c Config) validate() error {
	switch {
	case math.IsNaN(c.Reserve) || c.Reserve >= 1:
		return fmt.Errorf("throttle: Reserve is %v, must be below 1", c.Reserve)
	case c.MaxInFlight < 0:
		return fmt.Errorf("throttle: MaxInFlight is %d, must not be negative", c.MaxInFlight)
	case c.MaxPause < 0:
		return fmt.Errorf("throttle: MaxPause is %v, must not be negative", c.MaxPause)
	}
	for i, limit := range c.Limits {
		switch {
		case limit.Unit > quota.OutputTokens:
			return fmt.Errorf("throttle: Limits[%d].Unit is %d, which is no unit", i, limit.Unit)
		case limit.Max <= 0:
			return fmt.Errorf("throttle: Limits[%d].Max is %d, must be positive", i, limit.Max)
		case limit.Per < 0:
			return fmt.Errorf("throttle: Limits[%d].Per is %v, must not be negative", i, limit.Per)
		}
	}
	return nil
}

func (c Config) reserve() float64 {
	if c.Reserve == 0 {
		return DefaultReserve
	}
	return max(c.Reserve, 0)
}
