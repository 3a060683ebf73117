package riverqueue

import (
	"context"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestSlowStoreKeepsNoBlockedTenantFromBeingLookedAt(t *testing.T) {
	for _, tenants := range []int{4 * checkers, watchBatch, 2 * watchBatch} {
		synctest.Test(t, func(t *testing.T) {
			w := &watcher{running: 1}
			for i := range tenants {
				w.add(&blocked{tenantQueue: tenantQueue{tenant: strconv.Itoa(i)}})
			}
			answered := map[string]bool{}
			for range 5 {
				batch, free := w.look(t.Context(), func(ctx context.Context, _ *blocked) bool { return sleep(ctx, 300*time.Millisecond) })
				for i, b := range batch {
					if free[i] {
						answered[b.tenant] = true
					}
				}
			}
			assert.Zero(t, tenants-len(answered), "of %d tenants", tenants)
		})
	}
}
