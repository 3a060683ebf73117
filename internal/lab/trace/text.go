package trace

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// decode returns a file's contents as UTF-8 whose lines end in a line feed.
func (r *reader) decode(file io.Reader) (string, error) {
	data, err := readUnzipped(file)
	if err != nil {
		return "", err
	}
	if bytes.HasPrefix(data, []byte("PK\x03\x04")) || bytes.HasPrefix(data, []byte("PAR1")) {
		return "", errors.New("this is a workbook, archive or Parquet file; export it as CSV or JSON Lines")
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err != nil {
		return "", err
	}
	if !utf8.Valid(data) {
		r.note("The file is not UTF-8; it was read as Windows-1252.")
		if data, err = charmap.Windows1252.NewDecoder().Bytes(data); err != nil {
			return "", err
		}
	}
	// Files that were joined end to end keep a byte-order mark each.
	text := strings.ReplaceAll(string(data), "\ufeff", "")
	text = strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\r", "\n")
	if before, _, found := strings.Cut(text, "\x00"); found {
		return "", &Error{1 + strings.Count(before, "\n"), errors.New("a zero byte, which text does not have; save the file as UTF-8")}
	}
	return text, nil
}

func readUnzipped(file io.Reader) ([]byte, error) {
	data, err := io.ReadAll(file)
	if err != nil || !bytes.HasPrefix(data, []byte("\x1f\x8b")) {
		return data, err
	}
	unzipped, err := gzip.NewReader(bytes.NewReader(data))
	if err == nil {
		data, err = io.ReadAll(unzipped)
	}
	if err != nil {
		return nil, fmt.Errorf("unpacking gzip: %w", err)
	}
	return data, nil
}
