package batchapi

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
)

// watchConnection also returns a function that reports whether requests under the context
// asked for a connection and never got one.
func watchConnection(ctx context.Context) (_ context.Context, neverConnected func() bool) {
	var asked, got atomic.Bool
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) { asked.Store(true) },
		GotConn: func(httptrace.GotConnInfo) { got.Store(true) },
	}), func() bool { return asked.Load() && !got.Load() }
}

// sendTracker tells whether one attempt at a live call can have reached the provider. It
// cannot have if nothing read its body, whatever the SDK and its HTTP client are made of.
type sendTracker struct {
	forwarded bool // the SDK passed the request on
	unsent    bool // its HTTP client then failed without sending it

	once sync.Once // the first read of the body, or the end of the attempt
	read bool
}

// roundTrip sends the request. If it fails unsent, the error is that of a failed dial, for
// which the scheduler charges nothing.
func (s *sendTracker) roundTrip(req *http.Request, send roundTripper) (*http.Response, error) {
	ctx, neverConnected := watchConnection(req.Context())
	req = req.WithContext(ctx)
	req.Body = trackedBody{req.Body, s}
	if getBody := req.GetBody; getBody != nil {
		req.GetBody = func() (io.ReadCloser, error) {
			body, err := getBody()
			return trackedBody{body, s}, err
		}
	}
	s.forwarded = true
	resp, err := send(req)
	if err != nil {
		s.once.Do(func() {})
		if s.unsent = !s.read || neverConnected(); s.unsent {
			err = &net.OpError{Op: "dial", Err: err}
		}
	}
	return resp, err
}

type trackedBody struct {
	io.ReadCloser

	tracker *sendTracker
}

// Read fails once the attempt has been found unsent, since net/http may still be writing.
func (b trackedBody) Read(p []byte) (int, error) {
	if b.tracker.once.Do(func() { b.tracker.read = true }); !b.tracker.read {
		return 0, errors.New("batchapi: the attempt has ended")
	}
	return b.ReadCloser.Read(p)
}
