package bench

import (
	"context"
	"hash/maphash"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apiserver/pkg/util/flowcontrol/fairqueuing"
	"k8s.io/apiserver/pkg/util/flowcontrol/fairqueuing/eventclock"
	"k8s.io/apiserver/pkg/util/flowcontrol/fairqueuing/queueset"
	"k8s.io/apiserver/pkg/util/flowcontrol/metrics"
	"k8s.io/apiserver/pkg/util/flowcontrol/request"

	"github.com/llmsched/llmsched/scheduler"
)

const (
	batchTenants   = 250
	batchBacklog   = 4 * batchTenants
	contendedSlots = 8
)

// BenchmarkBatch times one job from joining a standing backlog of 1,000 jobs of
// 250 tenants to its end. Ours also checks rate limits, a budget and both breakers,
// which the queueset does not have.
//
// With via=worker, one goroutine ends the job whose turn it is and queues it
// again, so nothing blocks. With via=callers every job is a blocked goroutine,
// as in the API server, and both sides pay for waking it.
func BenchmarkBatch(b *testing.B) {
	b.Run("via=worker/impl=queueset", workQueueSet)
	b.Run("via=worker/impl=llmsched", workQueue)
	b.Run("via=callers/impl=queueset", func(b *testing.B) { timeCallers(b, queueSetGuard(b)) })
	b.Run("via=callers/impl=llmsched", func(b *testing.B) { timeCallers(b, batchGuard(b)) })
}

func workQueue(b *testing.B) {
	ctx, tenants := context.Background(), tenantNames(batchTenants)
	queue := scheduler.NewQueue[string](newScheduler(b, scheduler.Config{MaxInFlight: 1, Reserve: scheduler.NoReserve}))
	enqueue := func(tenant string) {
		if err := queue.Enqueue(ctx, callOf(tenant, scheduler.Batch), tenant); err != nil {
			b.Fatal(err)
		}
	}
	for i := range batchBacklog {
		enqueue(tenants[i%len(tenants)])
	}
	b.ReportAllocs()
	for b.Loop() {
		tenant, permit, err := queue.Next(ctx)
		if err != nil {
			b.Fatal(err)
		}
		permit.Report(used)
		if err := permit.Done(nil); err != nil {
			b.Fatal(err)
		}
		enqueue(tenant)
	}
}

func workQueueSet(b *testing.B) {
	type job struct {
		tenant  string
		request fairqueuing.Request
		note    fairqueuing.QueueNoteFn
	}
	set, tenants := newQueueSet(b, 1), tenantNames(batchTenants)
	enqueue := func(j *job) {
		if j.request = set.start(context.Background(), j.tenant, j.note); j.request == nil {
			b.Fatal(errRefused)
		}
	}
	// With one seat, the last job to leave its queue is the one that may run.
	var seated *job
	for i := range batchBacklog {
		j := &job{tenant: tenants[i%len(tenants)]}
		j.note = func(inQueue bool) {
			if !inQueue {
				seated = j
			}
		}
		enqueue(j)
	}
	b.ReportAllocs()
	for b.Loop() {
		j := seated
		j.request.Finish(func() {})
		enqueue(j)
	}
}

// timeCallers keeps batchBacklog goroutines calling. A call yields while it has
// its slot, so that the others find the slots taken and queue.
func timeCallers(b *testing.B, call guard) {
	tenants := tenantNames(batchTenants)
	callEach(b, call, tenants)
	var (
		started atomic.Int64
		callers sync.WaitGroup
	)
	b.ReportAllocs()
	b.ResetTimer()
	for i := range batchBacklog {
		callers.Go(func() {
			for started.Add(1) <= int64(b.N) {
				if err := call(context.Background(), tenants[i%len(tenants)]); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	callers.Wait()
}

func batchGuard(b *testing.B) guard {
	s := newScheduler(b, scheduler.Config{MaxInFlight: contendedSlots, Reserve: scheduler.NoReserve})
	return func(ctx context.Context, tenant string) error {
		permit, err := s.Acquire(ctx, callOf(tenant, scheduler.Batch))
		if err != nil {
			return err
		}
		runtime.Gosched()
		permit.Report(used)
		return permit.Done(nil)
	}
}

func queueSetGuard(b *testing.B) guard {
	set := newQueueSet(b, contendedSlots)
	return func(ctx context.Context, tenant string) error {
		req := set.start(ctx, tenant, nil)
		if req == nil {
			return errRefused
		}
		req.Finish(runtime.Gosched)
		return nil
	}
}

type queueSet struct {
	queues  fairqueuing.QueueSet
	seed    maphash.Seed
	oneSeat request.WorkEstimate
}

// newQueueSet has a priority level's default shape: 64 queues, in hands of 8.
// Its metrics are left unregistered, which spares it the cost of recording them.
func newQueueSet(b *testing.B, seats int) *queueSet {
	const name = "batch"
	labels := []string{name}
	completer, err := queueset.NewQueueSetFactory(eventclock.Real{}).BeginConstruction(
		fairqueuing.QueuingConfig{Name: name, DesiredNumQueues: 64, HandSize: 8, QueueLengthLimit: batchBacklog},
		metrics.RatioedGaugeVecPhasedElementPair(metrics.PriorityLevelConcurrencyGaugeVec, 1, 1, labels),
		metrics.PriorityLevelExecutionSeatsGaugeVec.NewForLabelValuesSafe(0, 1, labels),
		fairqueuing.NewNamedIntegrator(eventclock.Real{}, name),
	)
	require.NoError(b, err)
	return &queueSet{
		queues:  completer.Complete(fairqueuing.DispatchingConfig{ConcurrencyLimit: seats, ConcurrencyDenominator: seats}),
		seed:    maphash.MakeSeed(),
		oneSeat: request.WorkEstimate{InitialSeats: 1},
	}
}

// start queues a request, and returns nil if it is refused.
func (s *queueSet) start(ctx context.Context, tenant string, note fairqueuing.QueueNoteFn) fairqueuing.Request {
	req, _ := s.queues.StartRequest(ctx, &s.oneSeat, maphash.String(s.seed, tenant), tenant, "tenants", nil, nil, note)
	return req
}
