// Command testsummary runs "go test -json" and prints what plain "go test"
// would, followed by the tests that were skipped and why. Plain "go test" is
// silent about skips, so a machine without Redis would look fully tested.
package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
)

func main() {
	if err := run(os.Args[1:], os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "testsummary:", err)
		os.Exit(1)
	}
}

func run(command []string, out io.Writer) error {
	if len(command) == 0 {
		return errors.New("usage: testsummary go test -json [flags] [packages]")
	}
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stderr = os.Stderr
	events, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	return errors.Join(summarize(events, out), cmd.Wait())
}

// event is one line of "go doc test2json".
type event struct{ Action, Package, Test, Output string }

type summary struct {
	out            io.Writer
	running        map[string]map[string][]string // output so far, by package and test
	passed, failed int
	skipped        []string
}

func summarize(events io.Reader, out io.Writer) error {
	s := summary{out: out, running: map[string]map[string][]string{}}
	for lines := bufio.NewReader(events); ; {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		var e event
		if json.Unmarshal(line, &e) != nil {
			e = event{Output: string(line)}
		}
		if e.Test == "" {
			s.packageEvent(e)
		} else {
			s.testEvent(e)
		}
	}
	if len(s.skipped) > 0 {
		fmt.Fprintf(out, "\nSkipped:\n%s\n", strings.Join(s.skipped, "\n"))
	}
	_, err := fmt.Fprintf(out, "\n%d passed, %d failed, %d skipped\n", s.passed, s.failed, len(s.skipped))
	return err
}

func (s *summary) packageEvent(e event) {
	if e.Action == "fail" {
		// After a crash or a timeout, the cause is in the output of tests that never ended.
		tests := s.running[e.Package]
		for _, test := range slices.Sorted(maps.Keys(tests)) {
			s.fail(tests[test])
		}
	}
	if e.Output != "PASS\n" && !strings.HasSuffix(e.Output, "[no test files]\n") {
		fmt.Fprint(s.out, e.Output)
	}
}

func (s *summary) testEvent(e event) {
	if s.running[e.Package] == nil {
		s.running[e.Package] = map[string][]string{}
	}
	tests := s.running[e.Package]
	switch e.Action {
	case "pass":
		s.passed++
	case "fail":
		s.fail(tests[e.Test])
	case "skip":
		s.skipped = append(s.skipped, fmt.Sprintf("  %s %s: %s", e.Package, e.Test, skipReason(tests[e.Test])))
	default:
		if !strings.HasPrefix(e.Output, "=== ") {
			tests[e.Test] = append(tests[e.Test], e.Output)
		}
		return
	}
	delete(tests, e.Test)
}

func (s *summary) fail(output []string) {
	s.failed++
	fmt.Fprint(s.out, strings.Join(output, ""))
}

// skipReason is the last thing that the test logged.
func skipReason(output []string) string {
	for _, line := range slices.Backward(output) {
		if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "--- SKIP") {
			return line
		}
	}
	return "no reason given"
}
