package redisstore_test

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/contrib/redisstore"
	"github.com/llmsched/llmsched/internal/lab/testserver"
	"github.com/llmsched/llmsched/spendcap"
)

var writeSample = flag.Bool("write-sample", false, "write the sample of the keys, if there is none")

const samplePath = "testdata/v1.json"

// sampleKey is a key and the command that restores it, less the key.
type sampleKey struct {
	Key     string   `json:"key"`
	Command string   `json:"command"`
	Args    [][]byte `json:"args"`
}

var (
	sampleTime = time.Date(2026, time.March, 4, 12, 0, 0, 0, time.UTC)
	sampleDay  = spendcap.Span{From: spendcap.DateOf(sampleTime), To: spendcap.DateOf(sampleTime)}
	sampleCall = admission.Call{Tenant: "acme", Tokens: 600, Lease: time.Minute, Limits: admission.Limits{RequestsPerMinute: 5, TokensPerMinute: 1000, InFlight: 1}}
)

func sampleEntry(id string, dollars spendcap.Money) spendcap.Entry {
	return spendcap.Entry{
		Record: spendcap.Record{ID: id, Time: sampleTime, Date: sampleDay.From, Tenant: "acme", Shared: []string{"org"}, Cost: dollars * spendcap.Dollar},
		Limits: []spendcap.Limit{{Span: sampleDay, Cap: 10 * spendcap.Dollar, Enforced: true, AlertAbove: []spendcap.Money{spendcap.Dollar}}},
		Lease:  time.Minute, Claimant: id,
	}
}

func TestKeysOfVersion1AreStillRead(t *testing.T) {
	ctx, client, now := t.Context(), connect(t, testserver.NewRedis(t).Addr()), clock.NewMock()
	now.Set(sampleTime)
	reopen := func() *redisstore.Store {
		store := open(t, redisstore.Config{Client: client, Table: spendcap.NewMemoryStore(now)})
		store.SetClock(now)
		return store
	}
	if *writeSample {
		saveSample(t, client, reopen())
	}
	loadSample(t, client)
	stores := reopen().Stores()

	verdict, err := stores.Ceilings.Take(ctx, admission.Claim{ID: "new", Call: sampleCall})
	require.NoError(t, err)
	require.Equal(t, admission.Verdict{Ceiling: admission.Tokens, RetryAfter: 12 * time.Second}, verdict)
	require.NoError(t, stores.Ceilings.Release(ctx, admission.Release{ID: "open", Tenant: "acme", Ending: admission.Settled, Tokens: 400}))
	for _, id := range []string{"overtaken", "new"} {
		verdict, err = stores.Ceilings.Take(ctx, admission.Claim{ID: id, Call: sampleCall})
		require.NoError(t, err)
		require.Zero(t, verdict)
	}

	reply, err := stores.Budgets.Reserve(ctx, sampleEntry("settled", 3))
	require.NoError(t, err)
	require.Equal(t, spendcap.Reply{
		Standings: []spendcap.Standing{{Spent: 3 * spendcap.Dollar, Held: 4 * spendcap.Dollar}},
		Crossings: []spendcap.Crossing{{Above: spendcap.Dollar}},
	}, reply)
	now.Add(time.Minute)
	reply, err = stores.Budgets.Reserve(ctx, sampleEntry("new", 4))
	require.NoError(t, err)
	require.Equal(t, spendcap.Reply{Refused: true, Standings: []spendcap.Standing{{Spent: 7 * spendcap.Dollar}}}, reply)
	totals, err := stores.Budgets.Totals(ctx, spendcap.Query{Tenant: "acme"})
	require.NoError(t, err)
	require.Equal(t, 4*spendcap.Dollar, totals[0].Cost, "the lapsed hold has reached the new table")

	watching, stop := context.WithTimeout(ctx, patience)
	defer stop()
	paused := map[string]time.Duration{}
	_ = stores.Pauses.Watch(watching, func(route string, d time.Duration) { paused[route] = d; stop() })
	require.Equal(t, map[string]time.Duration{"model": 59 * time.Minute}, paused)
}

func loadSample(t *testing.T, client redis.UniversalClient) {
	text, err := os.ReadFile(samplePath)
	require.NoError(t, err)
	var keys []sampleKey
	require.NoError(t, json.Unmarshal(text, &keys))
	require.NoError(t, client.FlushAll(t.Context()).Err())
	for _, key := range keys {
		command := []any{key.Command, key.Key}
		for _, arg := range key.Args {
			command = append(command, arg)
		}
		require.NoError(t, client.Do(t.Context(), command...).Err())
	}
}

func saveSample(t *testing.T, client redis.UniversalClient, store *redisstore.Store) {
	require.NoFileExists(t, samplePath, "a released format never changes")
	ctx, stores := t.Context(), store.Stores()
	_, takeErr := stores.Ceilings.Take(ctx, admission.Claim{ID: "open", Call: sampleCall})
	_, settleErr := stores.Budgets.Settle(ctx, sampleEntry("settled", 3))
	_, reserveErr := stores.Budgets.Reserve(ctx, sampleEntry("open", 4))
	require.NoError(t, errors.Join(takeErr, settleErr, reserveErr, stores.Pauses.Pause(ctx, "model", time.Hour),
		stores.Ceilings.Release(ctx, admission.Release{ID: "overtaken", Tenant: "acme", Ending: admission.Cancelled})))

	var keys []sampleKey
	for _, name := range slices.Sorted(slices.Values(client.Keys(ctx, "*").Val())) {
		key := sampleKey{Key: name}
		switch client.Type(ctx, name).Val() {
		case "hash":
			key.Command = "HSET"
			for field, value := range client.HGetAll(ctx, name).Val() {
				key.Args = append(key.Args, []byte(field), []byte(value))
			}
		case "zset":
			key.Command = "ZADD"
			for _, z := range client.ZRangeWithScores(ctx, name, 0, -1).Val() {
				key.Args = append(key.Args, fmt.Appendf(nil, "%.0f", z.Score), fmt.Append(nil, z.Member))
			}
		default:
			key.Command, key.Args = "SET", [][]byte{[]byte(client.Get(ctx, name).Val())}
		}
		keys = append(keys, key)
	}
	text, err := json.MarshalIndent(keys, "", "  ")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(samplePath, append(text, '\n'), 0o600))
}
