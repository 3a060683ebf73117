package schedtest

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"syscall"
)

// RoundTrip answers one request. As with a real server, the reply's body must be read or
// closed, unless the request's context ends.
func (p *Provider) RoundTrip(req *http.Request) (*http.Response, error) {
	sent, err := readBody(req)
	if err != nil {
		return nil, err
	}
	if req.Context().Err() != nil {
		return nil, context.Cause(req.Context())
	}
	ctx, hangUp := context.WithCancel(req.Context())
	in := req.Clone(ctx)
	in.Body = io.NopCloser(bytes.NewReader(sent))
	body, out := io.Pipe()
	w := &responseWriter{header: http.Header{}, out: out, ready: make(chan struct{})}
	context.AfterFunc(ctx, func() { out.CloseWithError(context.Cause(ctx)) })
	go func() {
		defer hangUp()
		broken := true // stands if Config.Reply ends this goroutine, as t.FailNow does
		defer func() { w.finish(ctx, broken) }()
		broken = p.serve(w, in)
	}()

	select {
	case <-w.ready:
	case <-req.Context().Done(): // Config.Reply may be blocked
		return nil, context.Cause(req.Context())
	}
	if w.resp == nil {
		return nil, w.err
	}
	w.resp.Request, w.resp.Body = req, replyBody{body, hangUp}
	return w.resp, nil
}

func readBody(req *http.Request) ([]byte, error) {
	if req.Body == nil {
		return nil, nil
	}
	defer req.Body.Close()
	return io.ReadAll(req.Body)
}

// serve reports whether the handler broke the connection. Any other panic is Config.Reply's, and goes on.
func (p *Provider) serve(w http.ResponseWriter, req *http.Request) (broken bool) {
	defer func() {
		if v := recover(); v != nil {
			if broken = v == any(http.ErrAbortHandler); !broken {
				panic(v)
			}
		}
	}()
	p.fake.ServeHTTP(w, req)
	return false
}

// responseWriter passes a reply to RoundTrip as it is written.
type responseWriter struct {
	header http.Header
	out    *io.PipeWriter
	owed   int64 // bytes of a stated length that have yet to be written

	ready chan struct{} // closed once resp or err is set
	resp  *http.Response
	err   error
}

func (w *responseWriter) Header() http.Header { return w.header }

func (w *responseWriter) WriteHeader(status int) {
	if w.resp != nil {
		return
	}
	length, err := strconv.ParseInt(w.header.Get("Content-Length"), 10, 64)
	if err != nil {
		length = -1
	}
	w.owed, w.resp = length, &http.Response{
		Status: fmt.Sprint(status, " ", http.StatusText(status)), StatusCode: status,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Header: w.header.Clone(), ContentLength: length,
	}
	close(w.ready)
}

func (w *responseWriter) Write(data []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	w.owed -= int64(len(data))
	return w.out.Write(data)
}

// finish gives the client the error that net/http would.
func (w *responseWriter) finish(ctx context.Context, broken bool) {
	err := context.Cause(ctx)
	switch {
	case err != nil:
	case w.resp == nil:
		err = &net.OpError{Op: "read", Net: "tcp", Err: syscall.ECONNRESET}
	case broken || w.owed > 0:
		err = io.ErrUnexpectedEOF
	}
	if w.out.CloseWithError(err); w.resp == nil {
		w.err = err
		close(w.ready)
	}
}

type replyBody struct {
	*io.PipeReader
	hangUp func()
}

func (b replyBody) Close() error {
	defer b.hangUp()
	return b.PipeReader.Close()
}
