package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http/httptest"
	"os"
	"os/exec"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"

	"github.com/llmsched/llmsched/internal/lab/fakeprovider"
	"github.com/llmsched/llmsched/internal/lab/testserver"
)

// fleet is the servers and the replicas.
type fleet struct {
	out      io.Writer
	redis    *testserver.Redis
	postgres *testserver.Postgres
	pool     *pgxpool.Pool
	provider *fakeprovider.Provider
	endpoint *httptest.Server
	settings settings
	replicas []*replica // the dead too
}

// replica is a process that runs the service.
type replica struct {
	name    string
	process *testserver.Process
	input   io.Writer
	output  *bufio.Scanner
}

func (f *fleet) start(ctx context.Context) (err error) {
	if f.redis, err = testserver.StartRedis(); err != nil {
		return err
	}
	if err := f.startPostgres(ctx); err != nil {
		return err
	}
	f.provider = fakeprovider.New(fakeprovider.Config{Latency: 50 * time.Millisecond})
	f.endpoint = httptest.NewServer(f.provider)
	f.settings.Redis, f.settings.Provider = f.redis.Addr(), f.endpoint.URL
	for range 3 {
		if _, err := f.addReplica(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (f *fleet) startPostgres(ctx context.Context) (err error) {
	if f.postgres, err = testserver.StartPostgres(testserver.PostgresConfig{}); err != nil {
		return err
	}
	if f.settings.Postgres, err = f.postgres.CreateDatabase(); err != nil {
		return err
	}
	if f.pool, err = pgxpool.New(ctx, f.settings.Postgres); err != nil {
		return err
	}
	migrator, err := rivermigrate.New(riverpgxv5.New(f.pool), nil)
	if err != nil {
		return err
	}
	_, err = migrator.Migrate(ctx, rivermigrate.DirectionUp, nil)
	return err
}

// addReplica runs this program again, as a replica.
func (f *fleet) addReplica(ctx context.Context) (*replica, error) {
	r := &replica{name: fmt.Sprint("replica-", len(f.replicas)+1)}
	f.settings.Name = r.name
	encoded, encodeErr := json.Marshal(f.settings)
	program, findErr := os.Executable()
	cmd := exec.CommandContext(ctx, program)
	cmd.Env, cmd.Stderr = []string{settingsVariable + "=" + string(encoded)}, os.Stderr
	input, inputErr := cmd.StdinPipe()
	output, outputErr := cmd.StdoutPipe()
	err := errors.Join(encodeErr, findErr, inputErr, outputErr)
	if err != nil {
		return nil, err
	}
	if r.process, err = testserver.StartProcess(cmd); err != nil {
		return nil, err
	}
	r.input, r.output = input, bufio.NewScanner(output)
	f.replicas = append(f.replicas, r)
	return r, r.awaitLine()
}

func (r *replica) awaitLine() error {
	if !r.output.Scan() {
		return fmt.Errorf("%s has ended", r.name)
	}
	return nil
}

func (f *fleet) close() (err error) {
	for _, r := range f.replicas {
		r.process.Stop(os.Kill)
	}
	if f.endpoint != nil {
		f.endpoint.Close()
	}
	if f.pool != nil {
		f.pool.Close()
	}
	if f.postgres != nil {
		err = f.postgres.Close()
	}
	if f.redis != nil {
		err = errors.Join(err, f.redis.Close())
	}
	return err
}

// await polls until done is true.
func await(ctx context.Context, what string, done func() (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for tick := time.Tick(100 * time.Millisecond); ; {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-tick:
		case <-ctx.Done():
			return fmt.Errorf("waiting until %s: %w", what, ctx.Err())
		}
	}
}

// report prints a measurement, and fails if it is not as promised.
func (f *fleet) report(asPromised bool, format string, args ...any) error {
	fmt.Fprintf(f.out, "  "+format+"\n", args...)
	if !asPromised {
		return errors.New("the last result is not what the library promises")
	}
	return nil
}
