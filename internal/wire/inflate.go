package wire

import (
	"bufio"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"net/http"
	"strings"
)

var errUnknownEncoding = errors.New("unknown content encoding")

// contentEncoding returns "" for a body that is not compressed.
func contentEncoding(h http.Header) string {
	encoding := strings.ToLower(strings.TrimSpace(first(h, "Content-Encoding")))
	if encoding == "identity" {
		return ""
	}
	return encoding
}

func decompress(encoding string, r io.Reader) (io.Reader, error) {
	switch encoding {
	case "gzip", "x-gzip":
		return gzip.NewReader(r)
	case "deflate":
		// The name is used both with zlib's wrapper, which starts 0x?8, and without.
		buffered := bufio.NewReader(r)
		if head, err := buffered.Peek(1); err == nil && head[0]&0xF != 8 {
			return flate.NewReader(buffered), nil
		}
		return zlib.NewReader(buffered)
	}
	return nil, errUnknownEncoding
}

// An inflater decompresses what is written to it. The standard decompressors
// pull their input, so it needs a goroutine, which lasts until close.
type inflater struct {
	pipe *io.PipeWriter
	done chan struct{}
	err  error // set before done is closed
}

func newInflater(encoding string, write func([]byte)) *inflater {
	compressed, pipe := io.Pipe()
	f := &inflater{pipe: pipe, done: make(chan struct{})}
	go func() {
		defer close(f.done)
		plain, err := decompress(encoding, compressed)
		if err == nil {
			_, err = io.Copy(writerFunc(write), plain)
		}
		f.err = err
		_ = compressed.Close() // never fails; later writes are dropped
	}()
	return f
}

func (f *inflater) write(p []byte) {
	_, _ = f.pipe.Write(p) // fails only once f.err says why
}

// close waits until all that was written has been passed on, and returns why
// the data did not end properly.
func (f *inflater) close() error {
	_ = f.pipe.Close() // never fails
	<-f.done
	return f.err
}

type writerFunc func([]byte)

func (w writerFunc) Write(p []byte) (int, error) {
	w(p)
	return len(p), nil
}
