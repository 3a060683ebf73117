package riverqueue

import (
	"encoding/json"
	"fmt"
	"math"
	"time"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

// The keys of a job's metadata. With the types below they are a stored format,
// which the triggers read too.
const (
	claimKey   = "llmsched"
	runKey     = "llmsched_run"
	expiredKey = "llmsched_expired" // holds the name of a scheduler.Reason

	claimVersion = 1
)

// claim is what a job asks of the scheduler, and its plan at the time of the insert.
type claim struct {
	Version   int               `json:"v"`
	Tenant    string            `json:"tenant"`
	Model     string            `json:"model,omitempty"`
	Route     string            `json:"route,omitempty"`
	Input     int64             `json:"input"`
	MaxOutput int64             `json:"max_output"` // 0 is none: the default has been applied
	Fallbacks []fallback        `json:"fallbacks,omitempty"`
	Tags      map[string]string `json:"tags,omitempty"`
	Affinity  string            `json:"affinity,omitempty"`
	Stateful  bool              `json:"stateful,omitempty"`
	Observed  bool              `json:"observed,omitempty"`
	Bill      *spendcap.Bill    `json:"bill,omitempty"`
	payer

	// Trace and InsertedMS are set if the scheduler has a Tracer.
	Trace      string `json:"trace,omitempty"`
	InsertedMS int64  `json:"inserted_ms,omitempty"` // Unix time

	Weight     float64 `json:"weight,omitempty"`
	MaxQueued  int     `json:"max_queued"`
	MaxWaitMS  int64   `json:"max_wait_ms"`
	DeadlineMS int64   `json:"deadline_ms"` // Unix time
}

type fallback struct {
	Model  string `json:"model,omitempty"`
	Route  string `json:"route,omitempty"`
	OwnKey bool   `json:"own_key,omitempty"`
}

// run is a worker's report on one turn.
type run struct {
	// StartedUS tells this report from the previous turn's.
	StartedUS  int64  `json:"started_us"`
	Tokens     int64  `json:"tokens"`
	BlockedMS  int64  `json:"blocked_ms,omitempty"` // set if the job was given back
	WaitingFor string `json:"waiting_for,omitempty"`
}

// readClaim returns nil for a job that is not ours.
func readClaim(metadata []byte) (*claim, error) {
	var keys struct {
		Claim *claim `json:"llmsched"`
	}
	if len(metadata) == 0 {
		return nil, nil
	}
	err := json.Unmarshal(metadata, &keys)
	if c := keys.Claim; c != nil && !c.isKnown() {
		err = fmt.Errorf("%w: it has version %d and this release knows %d, and %d with budgets", ErrNewerFormat, c.Version, claimVersion, budgetsVersion)
	}
	if err != nil {
		return nil, fmt.Errorf("riverqueue: reading the job's metadata: %w", err)
	}
	return keys.Claim, nil
}

// addTo returns the caller's metadata with the claim in it, and without anything
// of ours that was copied from another job.
func (c *claim) addTo(metadata []byte) ([]byte, error) {
	var keys map[string]json.RawMessage
	if len(metadata) > 0 {
		if err := json.Unmarshal(metadata, &keys); err != nil {
			return nil, fmt.Errorf("InsertOpts.Metadata is not a JSON object: %w", err)
		}
	}
	if keys == nil {
		keys = map[string]json.RawMessage{}
	}
	delete(keys, runKey)
	delete(keys, expiredKey)
	var err error
	if keys[claimKey], err = json.Marshal(c); err != nil {
		return nil, err
	}
	return json.Marshal(keys)
}

func (c *claim) tokens() int64 { return c.Input + c.MaxOutput }

func (c *claim) call(maxWait time.Duration) scheduler.Call {
	call := scheduler.Call{
		Tenant: c.Tenant, Model: c.Model, Route: c.Route, Priority: scheduler.Batch, Tags: c.Tags,
		Input: c.Input, MaxOutput: c.MaxOutput, NoOutput: c.MaxOutput == 0, MaxWait: maxWait,
		Affinity: c.Affinity, Stateful: c.Stateful, Observed: c.Observed, Bill: c.Bill,
	}
	if c.InsertedMS != 0 {
		call.Origin = scheduler.Origin{Trace: c.Trace, Time: time.UnixMilli(c.InsertedMS)}
	}
	call.User, call.Budgets, call.OwnKey = c.User, c.Budgets, c.OwnKey
	for _, f := range c.Fallbacks {
		call.Fallbacks = append(call.Fallbacks, scheduler.Target{Model: f.Model, Route: f.Route, OwnKey: f.OwnKey})
	}
	return call
}

// reasonNamed returns the zero Reason for a name that this release lacks.
func reasonNamed(name string) scheduler.Reason {
	for r := range scheduler.Reason(math.MaxUint8) {
		if r.String() == name {
			return r
		}
	}
	return 0
}
