package transport

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"

	"github.com/llmsched/llmsched/internal/wire"
	"github.com/llmsched/llmsched/spendcap"
)

var errBodyTooLarge = errors.New("the request's body is above transport.MaxBodyBytes")

// spareBuffers are for bodies that are parsed and then sent from the caller's copy.
var spareBuffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

const (
	maxSpareBuffer = 8 << 20
	// maxClaimedLength is the most that is set aside for a body that has yet to arrive.
	maxClaimedLength = 1 << 20
)

// readRequest parses a metered request's body, and holds it in memory unless
// GetBody can give it again. A body that is too large is left ready to be sent
// once, for shadow mode.
func (x *exchange) readRequest() error {
	if x.endpoint.Kind == wire.Unmetered {
		return nil
	}
	if x.unsent == nil {
		return x.parse(nil)
	}
	limit := x.transport.options.maxBody
	if x.req.ContentLength > limit {
		return errBodyTooLarge
	}
	buf := spareBuffers.Get().(*bytes.Buffer)
	buf.Reset()
	room := max(x.req.ContentLength, 0)
	if x.req.GetBody == nil {
		room = min(room, maxClaimedLength)
	}
	if need := int(room) + bytes.MinRead; buf.Cap() < need {
		*buf = *bytes.NewBuffer(make([]byte, 0, need)) // under the race detector, Grow allocates twice
	}
	err := x.readBody(buf, limit+1)
	body := buf.Bytes()
	switch size := int64(len(body)); {
	case err != nil:
		return fmt.Errorf("transport: reading the request's body: %w", err)
	case size > limit:
		x.unsent = prefixed(body, x.unsent)
		return errBodyTooLarge
	case x.req.ContentLength > 0 && x.req.ContentLength != size:
		return fmt.Errorf("transport: the request's ContentLength is %d, but its body has %d bytes", x.req.ContentLength, size)
	}
	x.releaseRequest()
	if err := x.parse(body); err != nil {
		return err
	}
	if !getsAgain(x.req, body) {
		x.body = body
	} else if buf.Cap() <= maxSpareBuffer {
		spareBuffers.Put(buf)
	}
	return nil
}

func (x *exchange) readBody(buf *bytes.Buffer, limit int64) error {
	ctx, body := x.req.Context(), x.unsent
	stop := func() bool { return true }
	if x.req.GetBody == nil {
		// A body that cannot be had again may be a pipe, which only Close unblocks.
		stop = context.AfterFunc(ctx, func() { _ = body.Close() })
	}
	_, err := buf.ReadFrom(io.LimitReader(body, limit))
	if !stop() {
		x.unsent = nil
		return contextError(ctx)
	}
	return err
}

// getsAgain reports whether GetBody gives the same bytes. It may not, after a
// middleware has replaced the Body alone.
func getsAgain(req *http.Request, body []byte) bool {
	if req.GetBody == nil {
		return false
	}
	again, err := req.GetBody()
	if err != nil {
		return false
	}
	defer again.Close()
	rest := expected(body)
	_, err = io.Copy(&rest, again)
	return err == nil && len(rest) == 0
}

// expected is a Writer that takes only the bytes that it holds.
type expected []byte

func (e *expected) Write(p []byte) (int, error) { return consume(e, p) }

func (e *expected) WriteString(s string) (int, error) { return consume(e, s) }

func consume[Text []byte | string](e *expected, text Text) (int, error) {
	if len(text) > len(*e) || string((*e)[:len(text)]) != string(text) {
		return 0, io.ErrShortWrite
	}
	*e = (*e)[len(text):]
	return len(text), nil
}

// bodyBytes returns a metered request's body, for editing.
func (x *exchange) bodyBytes() ([]byte, error) {
	if x.body != nil {
		return x.body, nil
	}
	body, err := x.req.GetBody()
	if err != nil {
		return nil, err
	}
	defer body.Close()
	x.body, err = io.ReadAll(body)
	return x.body, err
}

// prefixed puts back what was read from a body.
func prefixed(read []byte, rest io.ReadCloser) io.ReadCloser {
	return struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(read), rest), rest}
}

// An upload is a body that is read as it is sent. It marks its errors, which
// would otherwise pass for the provider's and open the route's breaker.
type upload struct{ io.ReadCloser }

func (u upload) Read(p []byte) (int, error) {
	n, err := u.ReadCloser.Read(p)
	if err != nil && !isEOF(err) {
		err = uploadError{err}
	}
	return n, err
}

type uploadError struct{ error }

func (e uploadError) Unwrap() error       { return e.error }
func (uploadError) ConnectionError() bool { return false }

// releaseRequest closes the caller's body unless it has been passed on, and lets
// go of the prompt, which a long stream should not keep in memory.
func (x *exchange) releaseRequest() {
	if x.unsent != nil {
		_ = x.unsent.Close() // there is nobody to tell
	}
	x.unsent, x.body, x.request.Text = nil, nil, nil
}

// canResend reports whether the request's body can be sent again.
func (x *exchange) canResend() bool {
	return x.body != nil || x.req.Body == nil || x.req.Body == http.NoBody || x.req.GetBody != nil
}

// attachBody gives out the body for one attempt: body if it is in memory, and
// otherwise the caller's own.
func (x *exchange) attachBody(out *http.Request, body []byte) (err error) {
	switch {
	case len(body) > 0:
		// net/http knows this type is in memory, and sends it in the headers' packet.
		out.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
		out.ContentLength = int64(len(body))
		out.Body, err = out.GetBody()
	case body != nil:
		out.Body, out.GetBody = http.NoBody, nil
	case x.unsent != nil:
		out.Body, x.unsent = x.unsent, nil
		if out.GetBody == nil && out.Body != http.NoBody {
			out.Body = upload{out.Body}
		}
	case out.GetBody != nil:
		out.Body, err = out.GetBody()
	}
	return err
}

// parse reads a metered request's body.
func (x *exchange) parse(body []byte) (err error) {
	x.request, err = x.endpoint.ParseRequest(x.req.Header, body, x.transport.options.tokenizer != nil)
	x.metered = err == nil
	m := x.billing.meter
	if m == nil || m.Reserve == nil {
		return nil
	}
	part, err := callMeter(func() (spendcap.Part, error) { return m.Reserve(x.req, body) })
	if x.metered = err == nil; x.metered {
		x.billing.reserved = &part
	} else if !x.shadow {
		return fmt.Errorf("transport: Meter.Reserve: %w", err)
	}
	return nil
}
