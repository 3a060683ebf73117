// Package wiretest holds sample exchanges and encoders for tests of the code
// that reads providers' replies.
package wiretest

import (
	"bytes"
	"compress/gzip"
	_ "embed" // for the cases
	"encoding/binary"
	"encoding/json"
	"hash/crc32"
	"testing"

	"github.com/stretchr/testify/require"
)

//go:embed testdata/usage-cases.json
var usageCases []byte

// A Case is one composed exchange with a provider.
type Case struct {
	Name        string `json:"name"`
	Path        string `json:"path"`
	Request     string `json:"request"`
	ContentType string `json:"content_type"`
	Response    string `json:"response"`
	// Usage is nil when no whole event gives counts.
	Usage *Usage `json:"usage"`
}

// Usage holds disjoint token counts.
type Usage struct {
	Input      int64 `json:"input"`
	CacheRead  int64 `json:"cache_read"`
	CacheWrite int64 `json:"cache_write"`
	Output     int64 `json:"output"`
}

// Cases returns the sample exchanges.
func Cases(tb testing.TB) []Case {
	tb.Helper()
	var cases []Case
	require.NoError(tb, json.Unmarshal(usageCases, &cases))
	require.NotEmpty(tb, cases)
	return cases
}

// Gzip compresses text.
func Gzip(tb testing.TB, text string) string {
	tb.Helper()
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err := w.Write([]byte(text))
	require.NoError(tb, err)
	require.NoError(tb, w.Close())
	return out.String()
}

// Frame encodes one message of Amazon's event stream. headers holds names and
// string values in turn.
func Frame(payload string, headers ...string) string {
	const stringType, overhead = 7, 16
	var head []byte
	for ; len(headers) >= 2; headers = headers[2:] {
		head = append(append(head, byte(len(headers[0]))), headers[0]...)
		head = binary.BigEndian.AppendUint16(append(head, stringType), uint16(len(headers[1])))
		head = append(head, headers[1]...)
	}
	frame := binary.BigEndian.AppendUint32(nil, uint32(overhead+len(head)+len(payload)))
	frame = binary.BigEndian.AppendUint32(frame, uint32(len(head)))
	frame = binary.BigEndian.AppendUint32(frame, crc32.ChecksumIEEE(frame))
	frame = append(append(frame, head...), payload...)
	return string(binary.BigEndian.AppendUint32(frame, crc32.ChecksumIEEE(frame)))
}
