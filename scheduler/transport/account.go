package transport

import (
	"github.com/llmsched/llmsched/internal/usage"
	"github.com/llmsched/llmsched/scheduler"
)

// A charge is what one request has cost.
type charge = usage.Charge

// An account is where the cost of one attempt is reported. Exactly one of unsent, failed and
// settle is called.
type account interface {
	// unsent ends an attempt that was not made.
	unsent()
	// failed ends an attempt whose error goes back to whoever asked for it.
	failed(charge)
	// settle ends an attempt whose reply the caller has.
	settle(charge, error) error
}

// ownPermit is the account of a permit that the transport acquired.
type ownPermit struct{ permit *scheduler.Permit }

func (o ownPermit) unsent()         { o.permit.Cancel() }
func (o ownPermit) failed(c charge) { usage.From(o.permit.Context()).NewRequest().Set(c) }

func (o ownPermit) settle(c charge, err error) error {
	usage.From(o.permit.Context()).NewRequest().Set(c)
	return o.permit.Done(err)
}

// sharedPermit is the account of one request under a permit that the caller holds.
// The permit always has the request's cost so far, since its holder may call Done
// at any moment.
type sharedPermit struct {
	permit *scheduler.Permit
	part   *usage.Request
}

// progress says what the attempt would cost if it ended now.
func (s sharedPermit) progress(c charge) { s.part.Set(c) }

func (s sharedPermit) unsent()         { s.progress(charge{}) }
func (s sharedPermit) failed(c charge) { s.progress(c) }

func (s sharedPermit) settle(c charge, _ error) error {
	s.progress(c)
	return nil
}
