package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
)

const (
	maxFormParts = 1000
	maxFormField = 1 << 20
)

// readForm reads a multipart upload. Its fields mean what they do in JSON. Its files
// are measured as they pass, and not copied.
func (r *requestReader) readForm(h http.Header, body []byte) bool {
	kind, params, err := mime.ParseMediaType(first(h, "Content-Type"))
	if r.boundary = params["boundary"]; err != nil || kind != "multipart/form-data" || r.boundary == "" {
		return false
	}
	r.scanner.reset()
	form := multipart.NewReader(bytes.NewReader(body), r.boundary)
	var field bytes.Buffer
	for range maxFormParts {
		part, err := form.NextRawPart()
		if err != nil {
			return err == io.EOF //nolint:errorlint // a form that was cut off wraps EOF
		}
		field.Reset()
		if _, err = field.ReadFrom(io.LimitReader(part, maxFormField)); err != nil {
			return false
		}
		rest, err := io.Copy(io.Discard, part)
		if err != nil {
			return false
		}
		if name := part.FormName(); rest > 0 || name == "file" || name != "model" && part.FileName() != "" {
			r.addFile(field.Bytes(), int64(field.Len())+rest)
		} else if at := requestRoot.child([]byte(name)); field.Len() > 0 {
			r.begin(at, '"')
			r.piece(at, field.Bytes())
		}
	}
	return false
}

func (r *requestReader) addFile(head []byte, size int64) {
	if r.kind != Transcription {
		r.Media++
	} else if rate := waveRate(head); rate > 0 {
		r.Work.Milliseconds += size * 1000 / rate
	} else {
		r.Work.SoundBytes += size
	}
}

// waveRate returns the bytes to a second of an uncompressed WAV file, or 0. It goes
// by the fields that a decoder does, since the file's own figure may be wrong.
func waveRate(head []byte) int64 {
	const pcm = 1
	if len(head) < 36 || string(head[:4]) != "RIFF" || string(head[8:16]) != "WAVEfmt " || binary.LittleEndian.Uint16(head[20:]) != pcm {
		return 0
	}
	channels, samples, bits := binary.LittleEndian.Uint16(head[22:]), binary.LittleEndian.Uint32(head[24:]), binary.LittleEndian.Uint16(head[34:])
	return int64(channels) * int64(samples) * int64(bits/8)
}

// formWithModel returns a copy of a valid form that names another model.
func formWithModel(body []byte, boundary, model string) []byte {
	edited := bytes.NewBuffer(make([]byte, 0, len(body)+len(model)+bytes.MinRead))
	from, to := multipart.NewReader(bytes.NewReader(body), boundary), multipart.NewWriter(edited)
	err := to.SetBoundary(boundary)
	for err == nil {
		var part *multipart.Part
		if part, err = from.NextRawPart(); err != nil {
			break
		}
		var w io.Writer
		if w, err = to.CreatePart(part.Header); err == nil && part.FormName() == "model" {
			_, err = io.WriteString(w, model)
		} else if err == nil {
			_, err = io.Copy(w, part)
		}
	}
	if !errors.Is(err, io.EOF) || to.Close() != nil {
		return body
	}
	return edited.Bytes()
}
