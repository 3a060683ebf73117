package sqlstore

import (
	"context"
	"runtime"
	"sync"
	"time"
)

const (
	// maxBatch bounds how long one process keeps the others waiting.
	maxBatch = 512
	// maxWait bounds a write whose context has no earlier deadline.
	maxWait = 30 * time.Second
)

// operation is one caller's part of a transaction. Both functions run on the
// committer's goroutine, and again if the transaction is tried again.
type operation struct {
	// need names the rows that apply will read or change.
	need func(*sheet)
	// apply changes nothing if it fails, and fails only this operation.
	apply func(*sheet) error
}

type request struct {
	operation

	ctx      context.Context
	deadline time.Time
	err      error // of apply
	done     chan error
}

// committer runs all the operations that arrived during one transaction in the
// next, so that they share its round trips and its flush to disk. It sets no
// timer: a lone caller waits for nobody.
type committer struct {
	commit   func(context.Context, []*request) error
	requests chan *request
	stopped  chan struct{}

	mu     sync.RWMutex // read-locked to send on requests, locked to close it
	closed bool
}

func startCommitter(commit func(context.Context, []*request) error) *committer {
	c := &committer{commit: commit, requests: make(chan *request, maxBatch), stopped: make(chan struct{})}
	go c.loop()
	return c
}

// do returns nil once op is committed. After an error op may still be running,
// so the caller must not read what it writes.
func (c *committer) do(ctx context.Context, op operation) error {
	if deadline, ok := ctx.Deadline(); !ok || time.Until(deadline) > maxWait {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, maxWait)
		defer cancel()
	}
	r := &request{operation: op, ctx: ctx, done: make(chan error, 1)}
	r.deadline, _ = ctx.Deadline()
	if err := c.submit(r); err != nil {
		return err
	}
	select {
	case err := <-r.done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *committer) submit(r *request) error {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.closed {
		return ErrClosed
	}
	select {
	case c.requests <- r:
		return nil
	case <-r.ctx.Done():
		return r.ctx.Err()
	}
}

func (c *committer) stop() {
	c.mu.Lock()
	c.closed = true
	close(c.requests)
	c.mu.Unlock()
	<-c.stopped
}

func (c *committer) loop() {
	defer close(c.stopped)
	for first := range c.requests {
		if batch := c.gather(first); len(batch) > 0 {
			c.run(batch)
		}
		// Callers that were just answered often come straight back.
		runtime.Gosched()
	}
}

// gather takes the requests that are waiting, less those whose callers have left.
func (c *committer) gather(first *request) []*request {
	batch := make([]*request, 0, len(c.requests)+1)
	for r := first; ; r = <-c.requests {
		if r.ctx.Err() == nil {
			batch = append(batch, r)
		}
		if len(batch) == maxBatch || len(c.requests) == 0 {
			return batch
		}
	}
}

// run lasts until the latest deadline, so that one caller's short deadline does not fail another.
func (c *committer) run(batch []*request) {
	var deadline time.Time
	for _, r := range batch {
		if r.deadline.After(deadline) {
			deadline = r.deadline
		}
	}
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	err := c.commit(ctx, batch)
	for _, r := range batch {
		if err != nil {
			r.err = err
		}
		r.done <- r.err
	}
}

func (c *committer) isStopped() bool {
	select {
	case <-c.stopped:
		return true
	default:
		return false
	}
}
