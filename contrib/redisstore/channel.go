package redisstore

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

// heartbeat is how long a subscription may be quiet before it is pinged,
// and how long the answer may take.
const heartbeat = 3 * time.Second

// channel carries notices to every replica.
type channel struct {
	*Store
	topic string
	// catchUp returns the notices that stand in for those sent before a subscription began.
	catchUp func(context.Context) ([]string, error)
}

// name has the database too, since a server's databases share their channels.
func (c channel) name() string {
	name := c.shards[0].prefix + c.topic
	if client, ok := c.client.(*redis.Client); ok && client.Options().DB != 0 {
		return name + ":" + strconv.Itoa(client.Options().DB)
	}
	return name
}

func (c channel) watch(ctx context.Context, heard func(notice string)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	notices, failed := make(chan string), make(chan error, 1)
	// A subscription can block past the end of its context, so it runs apart.
	go func() { failed <- c.listen(ctx, notices) }()
	for {
		select {
		case notice := <-notices:
			heard(notice)
		case err := <-failed:
			if ctx.Err() != nil {
				return ctx.Err()
			}
			return fmt.Errorf("redisstore: watch %s: %w", c.topic, err)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (c channel) listen(ctx context.Context, out chan<- string) error {
	subscription := c.client.Subscribe(ctx, c.name())
	defer subscription.Close()
	defer context.AfterFunc(ctx, func() { _ = subscription.Close() })()
	for {
		notices, err := c.receive(ctx, subscription)
		if err != nil {
			return err
		}
		for _, notice := range notices {
			select {
			case out <- notice:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
}

func (c channel) receive(ctx context.Context, subscription *redis.PubSub) ([]string, error) {
	message, err := subscription.ReceiveTimeout(ctx, heartbeat)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		if err = subscription.Ping(ctx); err == nil {
			message, err = subscription.ReceiveTimeout(ctx, heartbeat)
		}
	}
	switch message := message.(type) {
	case *redis.Message:
		return []string{message.Payload}, nil
	case *redis.Subscription:
		// Reading after subscribing leaves no gap in which to miss a notice.
		return c.catchUp(ctx)
	}
	return nil, err
}
