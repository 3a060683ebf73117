package workers

// use makes a change under the lock, and notes that the Pool is in use.
func (p *Pool[S, J]) use(change func()) {
	p.mu.Lock()
	change()
	was := p.inUse
	p.inUse = true
	p.mu.Unlock()
	if !was {
		p.onUse()
	}
}

// Accept counts a job until Ended.
func (p *Pool[S, J]) Accept() { p.use(func() { p.jobs++ }) }

// Ended follows Accept.
func (p *Pool[S, J]) Ended() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.asked = true // its worker may be on the way back
	if p.jobs--; p.overLocked() {
		p.rouseLocked()
	}
}

// AddLoops counts workers that will come back for job after job.
func (p *Pool[S, J]) AddLoops(n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.loops += n
}

// Deserted returns the number of accepted jobs if no worker is there, and none has
// come since it was last called. Otherwise it returns 0.
func (p *Pool[S, J]) Deserted() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	attended := p.asked || p.loops > 0 || p.looking > 0 || p.waiting.Len() > 0
	if p.asked = false; attended {
		return 0
	}
	return p.jobs
}

// Advance moves the Pool on to a phase, unless it is past it.
func (p *Pool[S, J]) Advance(phase Phase) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.phase = max(p.phase, phase)
	p.rouseLocked()
}

// Sweep forgets the turns of idle tenants.
func (p *Pool[S, J]) Sweep() { p.turns.order.Sweep() }

// Retire reports whether the Pool has no job, worker or debt, and if so counts it
// as out of use.
func (p *Pool[S, J]) Retire() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.inUse = p.jobs > 0 || p.looking > 0 || p.waiting.Len() > 0 || !p.turns.order.Idle()
	return !p.inUse
}
