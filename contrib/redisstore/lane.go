package redisstore

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// maxSenders is how many pipelines a lane has under way. Steps that arrive
	// meanwhile share the next one.
	maxSenders = 3
	maxBatch   = 256
	// linger is how long a sender waits for more work before it ends. A new
	// goroutine would have to grow its stack again.
	linger = 50 * time.Millisecond
	// silentDivisor divides a step's time once the server has fallen silent, so
	// that a call of several steps waits out the timeout only once.
	silentDivisor = 20
	movePause     = 20 * time.Millisecond
)

// lane carries scripts to one server. They are sent from goroutines of its own,
// because go-redis by default ignores a context once it has a connection.
//
// While the queue is not empty, a sender is on its way to it, is about to be
// called, or all are busy.
type lane struct {
	client redis.UniversalClient

	mu      sync.Mutex
	queue   []*request
	senders []*sender
	// silence is a recent wait in vain. It counts until an answer comes, or for as
	// long again: a slow server must get a step's full time now and then.
	silence     time.Duration
	silentUntil time.Time
}

// sender is a goroutine that works for as long as it is in lane.senders.
type sender struct {
	wake      chan struct{}
	idle      bool
	busySince time.Time // zero unless a pipeline is under way
}

// run returns the script's reply, or an error once ctx has ended.
func (l *lane) run(ctx context.Context, s *script, keys []string, args ...any) (any, error) {
	return l.send(&request{ctx: ctx, script: s, keys: keys, args: args})
}

// send waits out the move of a Cluster's slot, for as long as the request's context lasts.
func (l *lane) send(r *request) (any, error) {
	for {
		reply, err := l.sendOnce(r)
		if err == nil || !isMoving(err) {
			return reply, err
		}
		select {
		case <-time.After(movePause):
		case <-r.ctx.Done():
			return nil, fmt.Errorf("%w (its slot is being moved): %w", err, r.ctx.Err())
		}
	}
}

// isMoving reports whether a script was not run because its keys are between two nodes.
// A redirection gets this far when the client has followed as many as it will.
func isMoving(err error) bool {
	return redis.HasErrorPrefix(err, "TRYAGAIN") || redis.HasErrorPrefix(err, "ASK ") || redis.HasErrorPrefix(err, "MOVED ")
}

func (l *lane) sendOnce(r *request) (any, error) {
	ctx := r.ctx
	if err := ctx.Err(); err != nil {
		return nil, fmt.Errorf("redisstore: %w", err)
	}
	r.done = make(chan *redis.Cmd, 1)
	start := time.Now()
	silence := l.enqueue(r, start)
	if deadline, ok := ctx.Deadline(); ok && silence > deadline.Sub(start)/2 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, deadline.Sub(start)/silentDivisor)
		defer cancel()
	}
	select {
	case cmd := <-r.done:
		if err := cmd.Err(); err != nil {
			return nil, fmt.Errorf("redisstore: %w", err)
		}
		return cmd.Val(), nil
	case <-ctx.Done():
		l.giveUp(r, time.Since(start))
		return nil, fmt.Errorf("redisstore: no answer from Redis: %w", ctx.Err())
	}
}

func (l *lane) enqueue(r *request, now time.Time) (silence time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.queue = append(l.queue, r); len(l.queue) == 1 && r.paired {
		// Let the other step join this pipeline. Whatever arrives calls the sender.
		l.mu.Unlock()
		runtime.Gosched()
		l.mu.Lock()
	}
	if len(l.queue) > 0 {
		l.callSenderLocked()
	}
	return l.silenceLocked(now)
}

func (l *lane) silenceLocked(now time.Time) time.Duration {
	if now.After(l.silentUntil) {
		return 0
	}
	return l.silence
}

func (l *lane) callSenderLocked() {
	for _, s := range l.senders {
		if s.idle {
			s.idle = false
			s.wake <- struct{}{}
		}
		if s.busySince.IsZero() {
			return
		}
	}
	if len(l.senders) < maxSenders {
		s := &sender{wake: make(chan struct{}, 1)}
		l.senders = append(l.senders, s)
		go l.work(s)
	}
}

// giveUp keeps a request from being sent, if it has not been. It also writes
// off senders that seem stuck, so that new ones can try another connection.
func (l *lane) giveUp(r *request, waited time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if i := slices.Index(l.queue, r); i >= 0 {
		l.queue = slices.Delete(l.queue, i, i+1)
	}
	if now := time.Now(); waited > l.silenceLocked(now)/2 {
		l.silence, l.silentUntil = waited, now.Add(waited)
	}
	l.senders = slices.DeleteFunc(l.senders, func(s *sender) bool {
		return !s.busySince.IsZero() && time.Since(s.busySince) >= max(l.silence, linger)
	})
	if len(l.queue) > 0 {
		l.callSenderLocked()
	}
}

func (l *lane) work(s *sender) {
	timer := time.NewTimer(linger)
	defer timer.Stop()
	var batch []*request
	for {
		if batch = l.takeBatch(s, batch[:0]); len(batch) == 0 {
			if !l.rest(s, timer) {
				return
			}
			continue
		}
		replies, answered := exchange(l.client, batch)
		employed := l.finish(s, answered)
		for i, r := range batch {
			r.done <- replies[i]
		}
		if clear(batch); !employed {
			return
		}
	}
}

// takeBatch marks the sender as idle if there is nothing to take.
func (l *lane) takeBatch(s *sender, batch []*request) []*request {
	l.mu.Lock()
	defer l.mu.Unlock()
	n := min(len(l.queue), maxBatch)
	if s.idle = n == 0; s.idle {
		return batch
	}
	batch = append(batch, l.queue[:n]...)
	l.queue = slices.Delete(l.queue, 0, n)
	s.busySince = time.Now()
	if len(l.queue) > 0 {
		l.callSenderLocked()
	}
	return batch
}

// finish reports whether the sender has not been written off.
func (l *lane) finish(s *sender, answered bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if answered {
		l.silence = 0
	}
	s.busySince = time.Time{}
	return slices.Contains(l.senders, s)
}

// rest waits for work, and retires the sender if none comes.
func (l *lane) rest(s *sender, timer *time.Timer) (woken bool) {
	timer.Reset(linger)
	select {
	case <-s.wake:
		return true
	case <-timer.C:
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !s.idle {
		<-s.wake
		return true
	}
	l.senders = slices.DeleteFunc(l.senders, func(other *sender) bool { return other == s })
	return false
}
