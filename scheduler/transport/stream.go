package transport

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/llmsched/llmsched/internal/progress"
	"github.com/llmsched/llmsched/internal/wire"
	"github.com/llmsched/llmsched/scheduler"
)

// The start of a stream is held back until its first output, so that an error before
// that can be retried. These bound what is held and for how long. A route's StallTimeout
// replaces the time.
const (
	maxHeldBytes = 256 << 10
	maxHeldTime  = 2 * time.Second
)

// A watchedBody tells a permit of its stream's output.
type watchedBody struct {
	io.ReadCloser
	watch    progress.Watch
	detector wire.OutputDetector
	first    wire.Signal
}

func (b *watchedBody) Read(p []byte) (int, error) {
	if b.first == wire.Output && !b.watch.CanStall() {
		return b.ReadCloser.Read(p)
	}
	b.watch.Waiting(true)
	n, err := b.ReadCloser.Read(p)
	b.watch.Waiting(false)
	signal := b.detector.Write(p[:n])
	if b.first = cmp.Or(b.first, signal); signal == wire.Output {
		b.watch.Output()
	}
	return n, err
}

// A streamStart is the start of a stream. It is read on a goroutine of its own, since a
// read cannot be given a deadline. As a Reader it gives that start, and then the rest.
type streamStart struct {
	body   *watchedBody
	pieces chan piece
	asked  bool // a read is under way
	held   []byte
	err    error
}

type piece struct {
	data   []byte
	signal wire.Signal
	err    error
}

func (o *streamStart) ask() {
	o.asked = true
	go func() {
		data := make([]byte, 4<<10)
		n, err := o.body.Read(data)
		o.pieces <- piece{data[:n], o.body.first, err}
	}()
}

func (o *streamStart) take(p piece) {
	o.asked, o.held, o.err = false, append(o.held, p.data...), p.err
}

func (o *streamStart) Read(p []byte) (int, error) {
	if len(o.held) == 0 && o.asked {
		o.take(<-o.pieces)
	}
	if len(o.held) > 0 {
		n := copy(p, o.held)
		if o.held = o.held[n:]; len(o.held) == 0 {
			o.held = nil
		}
		return n, nil
	}
	if o.err != nil {
		return 0, o.err
	}
	return o.body.Read(p)
}

func (o *streamStart) Close() error { return o.body.Close() }

// await reads until the stream shows something, ends or meets a bound.
func (o *streamStart) await(ctx context.Context, s *scheduler.Scheduler) wire.Signal {
	var injected, wall <-chan time.Time
	if !o.body.watch.CanStall() {
		// A test's clock may stand still while its server waits for the caller.
		first, second := s.Clock().Timer(maxHeldTime), time.NewTimer(maxHeldTime)
		defer first.Stop()
		defer second.Stop()
		injected, wall = first.C, second.C
	}
	for o.err == nil && len(o.held) < maxHeldBytes {
		o.ask()
		select {
		case p := <-o.pieces:
			if o.take(p); p.signal != wire.Quiet {
				return p.signal
			}
		case <-ctx.Done():
			o.err = contextError(ctx)
		case <-injected:
			return wire.Quiet
		case <-wall:
			return wire.Quiet
		}
	}
	return wire.Quiet
}

// failsAtStart looks at the start of a stream that came with a success. If it holds an
// error or breaks before any output, the attempt ends as if its status had said so.
func (x *exchange) failsAtStart(ctx context.Context, body *watchedBody, permit *scheduler.Permit, bill account) bool {
	resp, o := x.resp, &streamStart{body: body, pieces: make(chan piece, 1)}
	resp.Body = o
	signal := o.await(ctx, x.transport.scheduler)
	if signal == wire.Output {
		return false
	}
	reply := wire.NewReply(resp.Header)
	reply.Write(o.held)
	result := reply.Finish(isEOF(o.err))
	lastLine := isEOF(o.err) && body.detector.Write([]byte("\n")) == wire.Output
	if isEOF(o.err) && result.Stream && signal == wire.Quiet && !lastLine && !result.HasOutput && result.Error == nil {
		o.err = io.ErrUnexpectedEOF // it ended before it had said anything
	}
	switch {
	case result.Error != nil && result.SeenOutput == 0:
		_ = o.Close() // all that it had to say is held
		if bytes.HasSuffix(o.held, []byte("\n")) && !bytes.HasSuffix(o.held, []byte("\n\n")) && !bytes.HasSuffix(o.held, []byte("\n\r\n")) {
			o.held = append(slices.Clip(o.held), '\n') // an event needs its blank line
		}
		resp.Body = newHeldBody(o.held, nil)
		x.err = x.observeRefusal(permit, statusOf(result.Error), result.Error)
		bill.failed(x.unbilled())
		return true
	case o.err != nil && !isEOF(o.err):
		_ = o.Close() // it is broken
		x.resp, x.err = nil, sendError(ctx, o.err)
		bill.failed(x.charge(result))
		return true
	case len(o.held) >= maxHeldBytes && body.watch.CanStall():
		body.watch.Output() // the caller has it now, so it can no longer move
	}
	return false
}

// statusOf returns the status that an error inside a stream would have come with.
func statusOf(said *wire.Error) int {
	if said.Status != 0 {
		return said.Status
	}
	switch scheduler.Classify(newFailure(http.StatusOK, said)) { //nolint:exhaustive // the rest are the request's fault
	case scheduler.ClassRateLimit:
		return http.StatusTooManyRequests
	case scheduler.ClassBilling:
		return http.StatusPaymentRequired
	case scheduler.ClassCredentials:
		return http.StatusUnauthorized
	case scheduler.ClassOutage, scheduler.ClassUnknown:
		return http.StatusBadGateway
	}
	return http.StatusBadRequest
}
