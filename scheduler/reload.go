package scheduler

import (
	"context"
	"strings"

	"github.com/llmsched/llmsched/internal/rescue"
)

// ReloadStore carries Reload and ReloadAll to every replica. It will gain no methods.
type ReloadStore interface {
	// Publish sends a notice to every replica that is watching. A notice is a string
	// that only the scheduler reads, and is never empty.
	Publish(ctx context.Context, notice string) error
	// Watch passes each notice to heard, until ctx ends or it fails. It passes an empty
	// notice as soon as it is listening, and again whenever it may have missed some.
	// After a failure the scheduler calls it again.
	Watch(ctx context.Context, heard func(notice string)) error
}

// Reload loads the tenant's plan now. When it returns nil, the new plan applies to new
// calls and to waiting jobs, though those keep their route and their deadline. After an
// error the tenant keeps its last good plan.
//
// With Stores.Reloads, the other replicas reload shortly afterwards. A failure to tell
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

// ReloadAll marks every cached plan as out of date, and returns at once. The plans of
// tenants with waiting jobs are loaded in the background, and the others at their
// tenant's next call. With Stores.Reloads, the other replicas do the same.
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
