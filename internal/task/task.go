// Package task runs work that must not hold up the call that caused it, such as
// another tenant's hooks or a trip to a store.
package task

import (
	"sync"
	"sync/atomic"
)

// maxRunners bounds the goroutines that work through the tenants' lists.
const maxRunners = 256

// Runner runs tasks, and counts those that have not finished.
type Runner struct {
	inline  bool
	onIdle  func()
	pending atomic.Int64

	mu      sync.Mutex
	lists   map[string]*list
	ready   []*list // waiting for a runner, in turn
	runners int
}

// list is one tenant's tasks, which run one at a time and in order.
type list struct {
	tenant         string
	tasks          []func()
	ready, running bool
}

// New returns a Runner that calls onIdle whenever its last task ends. An inline
// one starts no goroutine, and runs each task on the spot.
func New(inline bool, onIdle func()) *Runner { return &Runner{inline: inline, onIdle: onIdle} }

// Inline reports whether tasks run on the spot.
func (r *Runner) Inline() bool { return r.inline }

// Pending returns the number of tasks that have not finished.
func (r *Runner) Pending() int { return int(r.pending.Load()) }

// Begin counts a task that the caller runs itself, until End.
func (r *Runner) Begin() { r.pending.Add(1) }

// End follows Begin.
func (r *Runner) End() {
	if r.pending.Add(-1) == 0 {
		r.onIdle()
	}
}

// Go runs a task on a goroutine of its own.
func (r *Runner) Go(task func()) {
	r.Begin()
	run := func() {
		defer r.End()
		task()
	}
	if r.inline {
		run()
	} else {
		go run()
	}
}

// Post adds a task to a tenant's list, and has the list run elsewhere.
func (r *Runner) Post(tenant string, task func()) {
	r.Add(tenant, task)
	r.RunElsewhere(tenant)
}

// Add adds a task to a tenant's list. RunHere or RunElsewhere must follow.
func (r *Runner) Add(tenant string, task func()) {
	r.Begin()
	r.mu.Lock()
	defer r.mu.Unlock()
	l := r.lists[tenant]
	if l == nil {
		if r.lists == nil {
			r.lists = make(map[string]*list)
		}
		l = &list{tenant: tenant}
		r.lists[tenant] = l
	}
	l.tasks = append(l.tasks, task)
}

// RunHere runs a tenant's list on this goroutine, unless another is at it.
func (r *Runner) RunHere(tenant string) {
	for {
		r.mu.Lock()
		l := r.lists[tenant]
		task := l.takeLocked()
		r.mu.Unlock()
		if task == nil {
			return
		}
		r.run(l, task)
	}
}

// RunElsewhere has a tenant's list run in the background.
func (r *Runner) RunElsewhere(tenant string) {
	if r.inline {
		r.RunHere(tenant)
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if l := r.lists[tenant]; l != nil && !l.running {
		r.scheduleLocked(l)
	}
}

func (r *Runner) scheduleLocked(l *list) {
	if l.ready || r.inline {
		return
	}
	l.ready, r.ready = true, append(r.ready, l)
	r.startLocked()
}

// startLocked gives the lists that are next in turn a goroutine each, for one task.
func (r *Runner) startLocked() {
	for r.runners < maxRunners && len(r.ready) > 0 {
		l := r.ready[0]
		if r.ready = r.ready[1:]; len(r.ready) == 0 {
			r.ready = nil
		}
		r.runners++
		go func() {
			defer r.retire()
			r.mu.Lock()
			l.ready = false
			task := l.takeLocked()
			r.mu.Unlock()
			if task != nil {
				r.run(l, task)
			}
		}()
	}
}

func (r *Runner) retire() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.runners--
	r.startLocked()
}

// takeLocked returns the task to run now, or nil.
func (l *list) takeLocked() (task func()) {
	if l == nil || l.running || len(l.tasks) == 0 {
		return nil
	}
	task, l.tasks[0] = l.tasks[0], nil
	l.tasks, l.running = l.tasks[1:], true
	return task
}

// run goes on with the list even if the task ends its goroutine.
func (r *Runner) run(l *list, task func()) {
	defer r.End()
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if l.running = false; len(l.tasks) > 0 {
			r.scheduleLocked(l)
		} else if delete(r.lists, l.tenant); len(r.lists) == 0 {
			r.lists = nil // a Go map never gives memory back
		}
	}()
	task()
}
