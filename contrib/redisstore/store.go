package redisstore

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"reflect"
	"strconv"
	"strings"

	"github.com/benbjohnson/clock"
	"github.com/redis/go-redis/v9"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

// shardCount is part of the key format.
const shardCount = 256

// ErrLost reports that Redis has lost recorded spend, and that there is no Config.Table
// to restore it from. Each replica returns it once, from the operation that notices the
// loss. Later operations use the spend that is left.
var ErrLost = errors.New("redisstore: Redis has lost recorded spend, so budgets may admit more than their caps")

// Config configures a [Store]. Replicas that share limits must agree on all of it.
type Config struct {
	// Client reaches a single server, a Sentinel's master or a Cluster. Its
	// default options will do. The caller closes it, after the scheduler.
	Client redis.UniversalClient
	// Prefix begins every key, so that fleets can share a server. Empty means
	// "llmsched". It must not hold braces or NUL.
	Prefix string
	// Table stores the record of each call, and is used to restore the spend that Redis
	// loses. It is normally PostgreSQL, through package sqlstore. If it is nil, no
	// records are kept.
	Table spendcap.Store
	// BudgetGroup spreads budgets over the nodes of a Cluster, by naming a group for
	// each tenant. Tenants that share a budget must be in the same group, or each group
	// gets the whole cap. If it is nil, all budgets are on one node, which is always
	// correct. Rate limits are spread either way.
	BudgetGroup func(tenant string) string
}

// Store keeps what replicas share in Redis.
type Store struct {
	client      redis.UniversalClient
	table       spendcap.Store
	budgetGroup func(string) string
	shards      [shardCount]shard
	testClock   clock.Clock // replaces the server's, in this package's tests alone
}

// shard is a set of keys with one hash tag, and so on one node.
type shard struct {
	prefix string
	lane   *lane
	book   book
}

// New returns a Store. It does not contact Redis, so a service can start during
// an outage.
func New(cfg Config) (*Store, error) {
	if cfg.Client == nil || isNilPointer(cfg.Client) {
		return nil, errors.New("redisstore: Config.Client is nil")
	}
	if isNilPointer(cfg.Table) {
		return nil, fmt.Errorf("redisstore: Config.Table is a nil %T; leave it unset to keep no records", cfg.Table)
	}
	if strings.ContainsAny(cfg.Prefix, "{}\x00") {
		return nil, fmt.Errorf("redisstore: Config.Prefix %q holds a brace or NUL", cfg.Prefix)
	}
	s := &Store{client: cfg.Client, table: cfg.Table, budgetGroup: cfg.BudgetGroup}
	_, oneServer := cfg.Client.(*redis.Client)
	for i := range s.shards {
		sh := &s.shards[i]
		// The first braces are the hash tag, so those in a name mean nothing.
		sh.prefix = cmp.Or(cfg.Prefix, "llmsched") + ":v1:{" + strconv.Itoa(i) + "}:"
		// Shards on different nodes must not wait for one another's replies.
		if sh.lane = s.shards[0].lane; i == 0 || !oneServer {
			sh.lane = &lane{client: cfg.Client}
		}
		sh.book.key, sh.book.lane = sh.prefix+"budgets", sh.lane
	}
	return s, nil
}

func isNilPointer(value any) bool {
	v := reflect.ValueOf(value)
	return v.Kind() == reflect.Pointer && v.IsNil()
}

// Stores returns the value for [scheduler.Config.Stores], on which the caller
// may set Timeout and FailOpen. Its Ceilings and Budgets also serve packages
// admission and spendcap when they are used alone.
func (s *Store) Stores() scheduler.Stores {
	return scheduler.Stores{Ceilings: ceilings{s}, Budgets: budgets{s}, Pauses: pauses{s}, Reloads: reloads{s}}
}

func (s *Store) shardOf(name string) *shard {
	return &s.shards[crc32.ChecksumIEEE([]byte(name))%shardCount]
}

func (s *Store) bookOf(tenant string) *book {
	if s.budgetGroup == nil {
		return &s.shards[0].book
	}
	return &s.shardOf(s.budgetGroup(tenant)).book
}

// time returns a script's first argument, which is empty for the server's time.
func (s *Store) time() string {
	if s.testClock == nil {
		return ""
	}
	return strconv.FormatInt(s.testClock.Now().UnixMicro(), 10)
}
