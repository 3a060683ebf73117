package scheduler

import (
	"context"
	"strings"

	"github.com/llmsched/llmsched/internal/rescue"
)

// ReloadStore carries Reload and ReloadAll to every replica. It will gain no methods.
type ReloadStore interface {
	// Publish sends a notice to all who watch. A notice is opaque, and never empty.
	Publish(ctx context.Context, notice string) error
	// Watch reports each notice, until ctx ends or it fails. It reports an empty one as
	// soon as it is listening, and whenever else some may have been missed. After a
	// failure the scheduler calls it again.
	Watch(ctx context.Context, heard func(notice string)) error
}

// Reload loads the tenant's plan now. When it returns nil, the new plan applies
// to new calls and waiting jobs alike, though those keep their place on a route
// and their deadline. After an error the last good plan stands.
//
// With Stores.Reloads the other replicas follow in a moment. A failure to tell
// them is reported as EventStoreFailed.
func (s *Scheduler) Reload(ctx context.Context, tenant string) error {
	if tenant != "" && len(tenant) <= maxNameBytes {
		s.shareReload(tenant)
	}
	if t := s.known(tenant); t != nil {
		return t.Reload(ctx)
	}
	return nil
}

// ReloadAll outdates every cached plan, without waiting. Tenants with waiting
// jobs are loaded in the background, a few at a time, and the others by their next call.
// With Stores.Reloads the other replicas do the same.
func (s *Scheduler) ReloadAll() {
	s.shareReload("")
	s.tenants.ReloadAll(s.timer.CatchUp())
}

// shareReload sends the replica's name, a space and the tenant, which is empty for all.
func (s *Scheduler) shareReload(tenant string) {
	store := s.cfg.Stores.Reloads
	if store == nil || s.isClosed() {
		return
	}
	s.tasks.Go(func() {
		ctx, cancel := context.WithTimeout(s.life, s.cfg.Stores.Timeout)
		defer cancel()
		if err := rescue.Call(func() error { return store.Publish(ctx, s.replica+" "+tenant) }); err != nil {
			s.emit(ctx, Event{Kind: EventStoreFailed, Tenant: tenant, Err: err})
		}
	})
}

func (s *Scheduler) adoptReload(notice string) {
	switch from, tenant, _ := strings.Cut(notice, " "); {
	case from == s.replica:
	case tenant == "":
		s.tenants.ReloadAll(s.timer.CatchUp())
	default:
		if t := s.known(tenant); t != nil {
			s.tasks.Go(func() { _ = t.Reload(s.life) }) // a failure is an EventPlanFailed
		}
	}
}
