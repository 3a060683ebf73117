package testserver

import (
	"errors"
	"fmt"
	"strconv"
	"testing"
)

// SentinelMaster is the name under which the sentinel knows its master.
const SentinelMaster = "main"

// RedisGroup is several Redis servers that work together.
type RedisGroup struct {
	// Nodes hold the data. Under a sentinel, the first starts as the master.
	Nodes    []*Redis
	sentinel *Redis
}

// NewRedisCluster starts a Redis Cluster of three masters that lasts as long as
// the test. See [Require].
func NewRedisCluster(tb testing.TB) *RedisGroup {
	tb.Helper()
	g := new(RedisGroup)
	closeAfter(tb, g.close)
	Require(tb, g.startCluster())
	return g
}

// NewRedisSentinel starts a master, a replica and a sentinel that promotes the
// replica a second or two after the master dies. They last as long as the test.
func NewRedisSentinel(tb testing.TB) *RedisGroup {
	tb.Helper()
	g := new(RedisGroup)
	closeAfter(tb, g.close)
	Require(tb, g.startSentinel())
	return g
}

// Addrs returns what a client is given: the sentinel's address, or the nodes'.
func (g *RedisGroup) Addrs() []string {
	if g.sentinel != nil {
		return []string{g.sentinel.Addr()}
	}
	addrs := make([]string, len(g.Nodes))
	for i, node := range g.Nodes {
		addrs[i] = node.Addr()
	}
	return addrs
}

func (g *RedisGroup) startCluster() error {
	const masters, slots = 3, 16384
	for i := range masters {
		var busPort int
		node, err := startRedis(false, func() (_ string, err error) {
			busPort, err = FreePort()
			return fmt.Sprintf("cluster-enabled yes\ncluster-port %d", busPort), err
		})
		if err != nil {
			return err
		}
		g.Nodes = append(g.Nodes, node)
		_, err = node.command("CLUSTER", "ADDSLOTSRANGE", strconv.Itoa(i*slots/masters), strconv.Itoa((i+1)*slots/masters-1))
		if err != nil {
			return err
		}
		for _, earlier := range g.Nodes[:i] {
			if _, err := earlier.command("CLUSTER", "MEET", "127.0.0.1", strconv.Itoa(node.port), strconv.Itoa(busPort)); err != nil {
				return err
			}
		}
	}
	for _, node := range g.Nodes {
		if err := node.waitFor("cluster_state:ok", "CLUSTER", "INFO"); err != nil {
			return err
		}
	}
	return nil
}

func (g *RedisGroup) startSentinel() error {
	master, err := StartRedis()
	if err != nil {
		return err
	}
	g.Nodes = append(g.Nodes, master)
	replica, err := startRedis(false, func() (string, error) {
		return fmt.Sprintf("replicaof 127.0.0.1 %d", master.port), nil
	})
	if err != nil {
		return err
	}
	g.Nodes = append(g.Nodes, replica)
	if err := master.waitFor("state=online", "INFO", "replication"); err != nil {
		return err
	}
	g.sentinel, err = startRedis(true, func() (string, error) {
		return fmt.Sprintf("sentinel monitor %[1]s 127.0.0.1 %[2]d 1\nsentinel down-after-milliseconds %[1]s 1000\n"+
			"sentinel failover-timeout %[1]s 3000", SentinelMaster, master.port), nil
	})
	if err != nil {
		return err
	}
	return g.sentinel.waitFor("master-link-status\nok", "SENTINEL", "REPLICAS", SentinelMaster)
}

func (g *RedisGroup) close() error {
	var err error
	if g.sentinel != nil {
		err = g.sentinel.Close()
	}
	for _, node := range g.Nodes {
		err = errors.Join(err, node.Close())
	}
	return err
}
