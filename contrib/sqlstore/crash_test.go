package sqlstore_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/contrib/sqlstore"
	"github.com/llmsched/llmsched/internal/lab/testserver"
	"github.com/llmsched/llmsched/spendcap"
)

// With these set, the test binary is a child process that uses a store.
const roleVariable, placeVariable = "SQLSTORE_TEST_ROLE", "SQLSTORE_TEST_PLACE"

const estimate = 1000

// realCost differs between calls, so that a loss cannot hide a double charge.
func realCost(id string) spendcap.Money {
	n, _ := strconv.Atoi(id[strings.LastIndexByte(id, '-')+1:])
	return spendcap.Money(1 + n%97)
}

// callEntry is the entry of a child's call, whose ID starts with its tenant.
func callEntry(id string, settled bool) spendcap.Entry {
	tenant, _, _ := strings.Cut(id, "-")
	e := entry(id, tenant, estimate, "org")
	e.Record.Provisional = !settled
	if settled {
		e.Record.Cost = realCost(id)
	}
	return e
}

// runChild waits for a byte on its input, opens the store and makes calls until
// it is killed. It prints each step that the store has acknowledged.
func runChild(name string) {
	ctx := context.Background()
	fmt.Println("waiting -")
	_, _ = os.Stdin.Read(make([]byte, 1))
	store, err := place(os.Getenv(placeVariable)).tryOpen(ctx)
	if err != nil {
		log.Fatal(err)
	}
	if name == spenderRole {
		spendCredit(ctx, store)
		os.Exit(0)
	}
	for caller := range 16 {
		go func() {
			for i := 0; ; i++ {
				id := fmt.Sprintf("t%d-%s-%d-%d", caller%5, name, caller, i)
				if _, err := store.Reserve(ctx, callEntry(id, false)); err != nil {
					log.Fatal(err)
				}
				fmt.Println("held", id)
				if err := settle(ctx, store, callEntry(id, true)); err != nil {
					log.Fatal(err)
				}
				fmt.Println("settled", id)
			}
		}()
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(1)
}

type child struct {
	process *testserver.Process
	input   io.Writer
	output  *bufio.Scanner
}

// startChild returns when the child is about to open the store.
func startChild(t *testing.T, p place, name string) *child {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	output, childOutput, err := os.Pipe()
	require.NoError(t, err)
	defer childOutput.Close()
	cmd := exec.CommandContext(t.Context(), self)
	cmd.Env = append(os.Environ(), roleVariable+"="+name, placeVariable+"="+string(p))
	cmd.Stdout, cmd.Stderr = childOutput, os.Stderr
	c := &child{output: bufio.NewScanner(output)}
	c.input, err = cmd.StdinPipe()
	require.NoError(t, err)
	c.process, err = testserver.StartProcess(cmd)
	require.NoError(t, err)
	t.Cleanup(func() {
		c.process.Stop(os.Kill)
		output.Close()
	})
	require.True(t, c.output.Scan())
	return c
}

func (c *child) release(t *testing.T) {
	t.Helper()
	_, err := c.input.Write([]byte{0})
	require.NoError(t, err)
}

// steps is the last step that was acknowledged for each call.
type steps map[string]string

// read reports whether the child printed that many lines before it ended.
func (s steps) read(c *child, lines int) bool {
	for ; lines > 0 && c.output.Scan(); lines-- {
		step, id, _ := strings.Cut(c.output.Text(), " ")
		s[id] = step
	}
	return lines == 0
}

func (s steps) kill(c *child) {
	c.process.Stop(os.Kill)
	s.read(c, 1<<30)
}

func TestFiftyKillsLoseAndDoubleNothing(t *testing.T) {
	t.Parallel()
	p, acknowledged := newFile(t), steps{}
	random := rand.New(rand.NewPCG(1, 2))
	for run := range 50 {
		c := startChild(t, p, strconv.Itoa(run))
		c.release(t)
		require.True(t, acknowledged.read(c, 1+random.IntN(200)), "run %d ended by itself", run)
		// Lines come just after a commit. This spreads the kills over the next ones.
		<-time.After(time.Duration(random.IntN(3000)) * time.Microsecond)
		acknowledged.kill(c)
	}
	checkBooks(t, p, acknowledged)
	assert.Equal(t, []string{"ok"}, table(t, p.console(t), "PRAGMA integrity_check"))
}

func TestProcessesThatStartTogetherMigrateOnceAndShareTheBooks(t *testing.T) {
	forBoth(t, func(t *testing.T, p place) {
		children := []*child{startChild(t, p, "a"), startChild(t, p, "b"), startChild(t, p, "c")}
		for _, c := range children {
			c.release(t)
		}
		acknowledged := steps{}
		for _, c := range children {
			require.True(t, acknowledged.read(c, 200), "a process failed")
		}
		for _, c := range children {
			acknowledged.kill(c)
		}
		checkBooks(t, p, acknowledged)
		assert.Equal(t, []string{"1"}, table(t, p.console(t), "SELECT version FROM llmsched_schema"))
	})
}

// checkBooks opens the database once every lease has ended.
func checkBooks(t *testing.T, p place, acknowledged steps) {
	t.Helper()
	later := clock.NewMock()
	later.Set(time.Now().Add(2 * time.Hour))
	store := p.open(t, sqlstore.WithClock(later))
	standing(t, store, "", "org") // waits out a dead child's last commit

	stored := checkSums(t, store)
	var inDoubt []string
	for id, step := range acknowledged {
		require.Equal(t, id, stored[id].ID, "lost after it was %s", step)
		if step == "settled" {
			require.False(t, stored[id].Provisional, "the charge of %s was lost", id)
		} else {
			inDoubt = append(inDoubt, id)
		}
	}
	require.NotEmpty(t, inDoubt, "no kill interrupted a call")
	t.Logf("%d calls acknowledged, %d of them interrupted", len(acknowledged), len(inDoubt))

	// Some of these charges were committed, and their acknowledgement was lost.
	for _, id := range inDoubt {
		require.NoError(t, settle(t.Context(), store, callEntry(id, true)))
	}
	assert.Len(t, checkSums(t, store), len(stored))
}

// checkSums checks each record's cost, and that the totals are their sums.
func checkSums(t *testing.T, store *sqlstore.Store) map[string]spendcap.Record {
	t.Helper()
	stored, byTenant := map[string]spendcap.Record{}, map[string]spendcap.Money{}
	var all spendcap.Money
	for _, r := range records(t, store) {
		require.Empty(t, stored[r.ID].ID, "stored twice")
		require.Equal(t, callEntry(r.ID, !r.Provisional).Record, r)
		stored[r.ID] = r
		byTenant[r.Tenant] += r.Cost
		all += r.Cost
	}
	assert.Equal(t, spendcap.Standing{Spent: all}, standing(t, store, "", "org"))
	totals, err := store.Totals(t.Context(), spendcap.Query{AllTenants: true, By: spendcap.Grouping{Tenant: true}})
	require.NoError(t, err)
	require.Len(t, totals, len(byTenant))
	for _, total := range totals {
		assert.Equal(t, byTenant[total.Tenant], total.Cost)
		assert.Equal(t, spendcap.Standing{Spent: total.Cost}, standing(t, store, total.Tenant, ""))
	}
	return stored
}
