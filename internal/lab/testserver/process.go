package testserver

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"time"
)

const (
	readyTimeout = time.Minute
	stopTimeout  = 20 * time.Second
	pollInterval = 10 * time.Millisecond
)

// Process is a child process that does not outlive this program, on Linux.
type Process struct {
	cmd  *exec.Cmd
	done chan struct{}
}

// StartProcess starts cmd.
func StartProcess(cmd *exec.Cmd) (*Process, error) {
	endWithParent(cmd)
	p := &Process{cmd: cmd, done: make(chan struct{})}
	started := make(chan error)
	go func() {
		defer close(p.done)
		// The kernel ties the child to the thread that started it.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // cmd.ProcessState has the result
		}
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("start %s: %w", cmd.Path, err)
	}
	return p, nil
}

// Done is closed when the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Signal sends sig to the process.
func (p *Process) Signal(sig os.Signal) error { return p.cmd.Process.Signal(sig) }

// Stop sends sig and waits for the process to end, killing it if it does not.
// It does nothing to a process that has ended.
func (p *Process) Stop(sig os.Signal) {
	if p.Signal(sig) == nil {
		select {
		case <-p.done:
			return
		case <-time.After(stopTimeout):
		}
	}
	_ = p.cmd.Process.Kill() // fails only if it has ended
	<-p.done
}

// WaitReady polls ready until it is true. It fails if the process ends first,
// or after a minute.
func (p *Process) WaitReady(ready func() bool) error {
	deadline := time.After(readyTimeout)
	for !ready() {
		select {
		case <-p.done:
			return fmt.Errorf("%s ended before it was ready: %v", p.cmd.Path, p.cmd.ProcessState)
		case <-deadline:
			return fmt.Errorf("%s was not ready after %v", p.cmd.Path, readyTimeout)
		case <-time.After(pollInterval):
		}
	}
	return nil
}
