package failure

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/url"
	"strings"
)

// OfError classes an error that holds no reply of the provider's.
func OfError(err error) Class {
	if errors.Is(err, context.Canceled) {
		return Cancelled
	}
	// Network timeouts match context.DeadlineExceeded too. Only the code that made
	// the request can tell them from the caller's deadline, and it says so here.
	broken, known := errors.AsType[connectionError](err)
	if known && broken.ConnectionError() {
		return Outage
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return Cancelled
	}
	if !known && isNetworkError(err) {
		return Outage
	}
	return Unknown
}

// connectionError is implemented by errors of the transport and of AWS's SDK.
type connectionError interface {
	error
	ConnectionError() bool
}

func isNetworkError(err error) bool {
	_, operation := errors.AsType[*net.OpError](err)
	request, ok := errors.AsType[*url.Error](err)
	hungUp := ok && (errors.Is(request.Err, io.EOF) || request.Timeout())
	return operation || NeverConnected(err) || hungUp || errors.Is(err, io.ErrUnexpectedEOF)
}

// NeverConnected reports whether err shows that no connection was made.
func NeverConnected(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok && (op.Op == "dial" || op.Op == "proxyconnect") {
		return true
	}
	_, lookup := errors.AsType[*net.DNSError](err)
	_, certificate := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	return lookup || certificate || notTLS
}

// NeverSent is NeverConnected for an error straight from an http.RoundTripper,
// whose text can be trusted too.
func NeverSent(err error) bool {
	return NeverConnected(err) || Malformed(err) || strings.Contains(err.Error(), "TLS handshake timeout")
}

// Malformed recognises net/http's refusals to send a request, which have no
// type. They are not outages, and a retry cannot help.
func Malformed(err error) bool {
	text := err.Error()
	return strings.HasPrefix(text, "net/http: invalid") || strings.HasPrefix(text, "unsupported protocol scheme") ||
		strings.HasPrefix(text, "http: no Host") || strings.HasPrefix(text, "http: nil Request") ||
		strings.Contains(text, "header list larger than peer's advertised limit")
}
