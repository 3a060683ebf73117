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
// that can be retried, but no longer than these allow. With a StallTimeout, that
// replaces the time.
const (
	openingBytes = 256 << 10
	openingTime  = 2 * time.Second
)

// A watchedBody tells a permit of its stream's output.
type watchedBody struct {
	io.ReadCloser
	watch progress.Watch
	pulse wire.Pulse
	first wire.Beat
}

func (b *watchedBody) Read(p []byte) (int, error) {
	if b.first == wire.Output && !b.watch.CanStall() {
		return b.ReadCloser.Read(p)
	}
	b.watch.Waiting(true)
	n, err := b.ReadCloser.Read(p)
	b.watch.Waiting(false)
	beat := b.pulse.Write(p[:n])
	if b.first = cmp.Or(b.first, beat); beat == wire.Output {
		b.watch.Output()
	}
	return n, err
}

// An opening is the start of a stream. It is read on a goroutine of its own, since a
// read cannot be given a deadline. As a Reader it gives that start, and then the rest.
type opening struct {
	body   *watchedBody
	pieces chan piece
	asked  bool // a read is under way
	held   []byte
	err    error
}

type piece struct {
	data []byte
	beat wire.Beat
	err  error
}

func (o *opening) ask() {
	o.asked = true
	go func() {
		data := make([]byte, 4<<10)
		n, err := o.body.Read(data)
		o.pieces <- piece{data[:n], o.body.first, err}
	}()
}

func (o *opening) take(p piece) {
	o.asked, o.held, o.err = false, append(o.held, p.data...), p.err
}

func (o *opening) Read(p []byte) (int, error) {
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

func (o *opening) Close() error { return o.body.Close() }

// await reads until the stream shows something, ends or meets a bound.
func (o *opening) await(ctx context.Context, s *scheduler.Scheduler) wire.Beat {
	var injected, wall <-chan time.Time
	if !o.body.watch.CanStall() {
		// A test's clock may stand still while its server waits for the caller.
		first, second := s.Clock().Timer(openingTime), time.NewTimer(openingTime)
		defer first.Stop()
		defer second.Stop()
		injected, wall = first.C, second.C
	}
	for o.err == nil && len(o.held) < openingBytes {
		o.ask()
		select {
		case p := <-o.pieces:
			if o.take(p); p.beat != wire.Quiet {
				return p.beat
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
	resp, o := x.resp, &opening{body: body, pieces: make(chan piece, 1)}
	resp.Body = o
	beat := o.await(ctx, x.transport.scheduler)
	if beat == wire.Output {
		return false
	}
	reply := wire.NewReply(resp.Header)
	reply.Write(o.held)
	result := reply.Finish(isEOF(o.err))
	lastLine := isEOF(o.err) && body.pulse.Write([]byte("\n")) == wire.Output
	if isEOF(o.err) && result.Stream && beat == wire.Quiet && !lastLine && !result.HasOutput && result.Error == nil {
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
	case len(o.held) >= openingBytes && body.watch.CanStall():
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
