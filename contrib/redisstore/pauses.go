package redisstore

import (
	"context"
	"strconv"
	"strings"
	"time"
)

const maxPause = 366 * 24 * time.Hour

var pauseScript = newScript("clock", "pause")

// pauses is the scheduler.PauseStore of a Store.
type pauses struct{ *Store }

func (p pauses) key() string { return p.shards[0].prefix + "pauses" }

func (p pauses) channel() channel { return channel{p.Store, "pauses", p.inForce} }

func (p pauses) Pause(ctx context.Context, route string, d time.Duration) error {
	if d <= 0 {
		return nil
	}
	micros := max(min(d, maxPause).Microseconds(), 1)
	_, err := p.shards[0].lane.run(ctx, pauseScript, []string{p.key()}, p.time(), route, micros, p.channel().name())
	return err
}

func (p pauses) Watch(ctx context.Context, paused func(route string, d time.Duration)) error {
	return p.channel().watch(ctx, func(notice string) {
		length, route, _ := strings.Cut(notice, " ")
		if millis, err := strconv.ParseInt(length, 10, 64); err == nil && millis > 0 {
			paused(route, time.Duration(min(millis, maxPause.Milliseconds()))*time.Millisecond)
		}
	})
}

func (p pauses) inForce(ctx context.Context) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, heartbeat)
	defer cancel()
	reply, err := p.shards[0].lane.run(ctx, pauseScript, []string{p.key()}, p.time())
	if err != nil {
		return nil, err
	}
	notices, ok := listOf[string](reply)
	if !ok {
		return nil, unexpected(reply)
	}
	return notices, nil
}
