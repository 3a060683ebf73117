package sqlstore

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"time"

	"github.com/llmsched/llmsched/spendcap"
)

// head is what every use of the database reads first. Times are Unix microseconds.
type head struct {
	version    int
	now        int64
	firstLease sql.NullInt64 // when it ends
}

func (s *Store) scanHead(row scanner, h *head) error {
	if err := row.Scan(&h.version, &h.now, &h.firstLease); err != nil {
		return err
	}
	if s.clock != nil {
		h.now = s.clock.Now().UnixMicro()
	}
	// Another replica may have migrated the database since this one opened it.
	return checkVersion(h.version)
}

func (h *head) leaseHasEnded() bool { return h.firstLease.Valid && h.firstLease.Int64 <= h.now }

// commit runs a batch. A connection may have died while idle, so its failure
// earns one more try, which is safe because every operation is idempotent.
func (s *Store) commit(ctx context.Context, batch []*request) error {
	for {
		reused := s.writer != nil
		applied, err := s.transact(ctx, batch)
		if err != nil {
			_ = s.dropWriter() // err says what went wrong
			if !reused || ctx.Err() != nil {
				return err
			}
		} else if applied {
			return nil
		}
	}
}

func (s *Store) dropWriter() error {
	w := s.writer
	if w == nil {
		return nil
	}
	s.writer = nil
	return w.close()
}

// transact reads the rows that the batch needs, decides in memory, and writes
// what changed: two round trips, however large the batch. Leases that have ended
// come first. If there may be more than it could take, the batch is not applied.
func (s *Store) transact(ctx context.Context, batch []*request) (applied bool, err error) {
	if s.writer == nil {
		if s.writer, err = s.database.connect(ctx); err != nil {
			return false, err
		}
	}
	sh := newSheet(len(batch))
	for _, r := range batch {
		r.need(sh)
	}
	var h head
	readHead := command{&selectHead, once, func(row scanner) error { return s.scanHead(row, &h) }}
	if err := s.writer.begin(ctx, append([]command{readHead}, sh.reads()...)); err != nil {
		return false, err
	}
	if err := checkVersion(h.version); err != nil {
		return false, err
	}
	sh.now = h.now
	ended := 0
	if h.leaseHasEnded() {
		if ended, err = s.endLeases(ctx, sh); err != nil {
			return false, err
		}
	}
	if applied = ended < maxEndedLeases; applied {
		for _, r := range batch {
			r.err = r.apply(sh)
		}
	}
	return applied, s.writer.commit(ctx, append(sh.writes(), s.forget(sh.now)))
}

// forget deletes lifetime accounts, often enough to outrun their making.
func (s *Store) forget(now int64) command {
	const every = 20 * time.Millisecond
	c := command{statement: &deleteForgotten}
	if now < s.forgotAt || now-s.forgotAt >= every.Microseconds() {
		s.forgotAt, c.rows = now, [][]any{{now}}
	}
	return c
}

// endLeases charges the holds that have run out and forgets old markers. It
// must come before any other change to the sheet, which it reads again.
func (s *Store) endLeases(ctx context.Context, sh *sheet) (int, error) {
	var (
		ids     []string
		records []*spendcap.Record
	)
	scan := func(row scanner) error {
		var id, text string
		if err := row.Scan(&id, &text); err != nil {
			return err
		}
		ids = append(ids, id)
		if text == "" {
			return nil
		}
		record := new(spendcap.Record)
		if err := json.Unmarshal([]byte(text), record); err != nil {
			return fmt.Errorf("row %q of llmsched_leases is damaged: %w", id, err)
		}
		records = append(records, record)
		sh.needRecord(record)
		return nil
	}
	if err := s.writer.run(ctx, []command{{&selectEndedLeases, [][]any{{sh.now}}, scan}}); err != nil {
		return 0, err
	}
	if len(records) > 0 {
		if err := s.writer.run(ctx, sh.reads()); err != nil {
			return 0, err
		}
	}
	for _, record := range records {
		sh.lapse(record)
	}
	for _, id := range ids {
		sh.dropLease(id)
	}
	return len(ids), nil
}
