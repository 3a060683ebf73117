// Command replay runs a record of your own traffic through the scheduler and
// through one FIFO queue, in virtual time and against a simulated provider. It
// shows which limits, reserve and weights you need before you deploy.
//
//	go run ./examples/replay [flags] FILE
//
// See docs/replay.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/llmsched/llmsched/internal/lab/trace"
)

func main() {
	switch err := run(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr); {
	case err == nil, errors.Is(err, flag.ErrHelp):
	case errors.Is(err, errUsage):
		fmt.Fprintln(os.Stderr, "replay:", err)
		os.Exit(2)
	default:
		fmt.Fprintln(os.Stderr, "replay:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) error {
	o, err := parseFlags(args, stdout)
	if err != nil {
		return err
	}
	var t trace.Trace
	if o.file == "-" {
		t, err = trace.Read(stdin, o.format)
	} else {
		t, err = trace.ReadFile(o.file, o.format)
	}
	if err != nil {
		return err
	}
	r, err := newReplay(o, t)
	if err != nil {
		return err
	}
	if err := r.simulate(ctx, stderr); err != nil {
		return err
	}
	if o.json {
		err = r.printJSON(stdout)
	} else {
		r.printTable(stdout)
	}
	return errors.Join(err, save(o.report, r.page, stderr), save(o.chart, r.loneChart, stderr))
}

func save(path string, contents func() (string, error), log io.Writer) error {
	if path == "" {
		return nil
	}
	text, err := contents()
	if err != nil {
		return err
	}
	if err := os.WriteFile(path, []byte(text), 0o666); err != nil {
		return err
	}
	fmt.Fprintln(log, "Wrote", path)
	return nil
}
