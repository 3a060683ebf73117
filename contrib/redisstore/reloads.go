package redisstore

import "context"

var publishScript = newScript("publish")

// reloads is the scheduler.ReloadStore of a Store.
type reloads struct{ *Store }

func (r reloads) channel() channel {
	return channel{r.Store, "reloads", func(context.Context) ([]string, error) { return []string{""}, nil }}
}

func (r reloads) Publish(ctx context.Context, notice string) error {
	_, err := r.shards[0].lane.run(ctx, publishScript, nil, r.channel().name(), notice)
	return err
}

func (r reloads) Watch(ctx context.Context, heard func(notice string)) error {
	return r.channel().watch(ctx, heard)
}
