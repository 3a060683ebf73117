package deptest

import (
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	// A change to what it imports must outdate a cached result of this test.
	_ "github.com/llmsched/llmsched/scheduler/transport"
)

const root = "github.com/llmsched/llmsched"

// A contrib module is versioned apart from the root, so whatever it takes from
// internal/ could never change again.
func TestContribModulesImportNothingInternal(t *testing.T) {
	sources, err := filepath.Glob("../../../contrib/*/*.go")
	require.NoError(t, err)
	require.NotEmpty(t, sources)
	for _, source := range sources {
		file, err := parser.ParseFile(token.NewFileSet(), source, nil, parser.ImportsOnly)
		require.NoError(t, err)
		for _, imported := range file.Imports {
			if !strings.HasSuffix(source, "_test.go") {
				assert.NotContains(t, imported.Path.Value, root+"/internal/", source)
			}
		}
	}
}

func TestImportingSchedulerPullsInNoDriverSDKOrExporter(t *testing.T) {
	allowed, err := os.ReadFile("testdata/allowed.txt")
	require.NoError(t, err)

	var stderr strings.Builder
	list := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}", root+"/scheduler/...")
	list.Stderr = &stderr
	out, err := list.Output()
	require.NoError(t, err, stderr.String())

	imported := slices.Compact(slices.Sorted(strings.FieldsSeq(string(out))))
	assert.ElementsMatch(t, append(strings.Fields(string(allowed)), root), imported)
}
