package fakebatch

import (
	"slices"
	"time"
)

const (
	validating = time.Minute
	cancelling = 5 * time.Minute
	window     = 24 * time.Hour
)

type batch struct {
	id, endpoint, model string
	requests            []*request // once accepted, in the order in which they run
	size, tokens, next  int
	accepted            bool
	created, cancelled  time.Time
	ended               time.Time
	end                 string // OpenAI's word for it
	succeeded, failed   int

	// OpenAI's alone.
	inputFile, outputFile, errorFile string
	metadata                         map[string]string
	errors                           []object
}

func (b *batch) isAnthropic() bool { return b.endpoint == "/v1/messages" }

func (s *Service) add(b *batch) {
	b.created, b.size = s.cfg.Now(), len(b.requests)
	for _, r := range b.requests {
		b.model, b.tokens = r.model, b.tokens+int(r.input)
	}
	s.batches = append(s.batches, b)
}

func (s *Service) accept(b *batch) {
	labels := make([]string, len(b.requests))
	for i, r := range b.requests {
		labels[i] = r.label
	}
	s.books.Batches, b.accepted = append(s.books.Batches, labels), true
	s.random.Shuffle(len(b.requests), func(i, j int) { b.requests[i], b.requests[j] = b.requests[j], b.requests[i] })
}

// queued sums a measure over the batches that have been accepted and have not ended.
func (s *Service) queued(measure func(*batch) int) (sum int) {
	for _, b := range s.batches {
		if b.accepted && b.end == "" {
			sum += measure(b)
		}
	}
	return sum
}

func (s *Service) find(id string, anthropic bool) *batch {
	if i := slices.IndexFunc(s.batches, func(b *batch) bool { return b.id == id && b.isAnthropic() == anthropic }); i >= 0 {
		return s.batches[i]
	}
	return nil
}

func (s *Service) cancel(b *batch) {
	if b.cancelled.IsZero() {
		b.cancelled = s.cfg.Now()
		s.books.Cancelled++
	}
}

// workLocked does what has come due.
func (s *Service) workLocked() {
	now := s.cfg.Now()
	for _, b := range s.batches {
		if b.end == "" && !b.accepted && now.Sub(b.created) >= validating {
			s.validate(b)
		}
		if b.end == "" && b.accepted {
			s.progress(b, now)
		}
	}
}

func (s *Service) progress(b *batch, now time.Time) {
	ran := min(now.Sub(b.created), window)
	if !b.cancelled.IsZero() {
		ran = min(ran, b.cancelled.Sub(b.created))
	}
	for ; b.next < b.size && s.cfg.Takes/time.Duration(b.size)*time.Duration(b.next+1) <= ran; b.next++ {
		r := b.requests[b.next]
		if r.skipped = r.is("stuck") || s.once(r, "expire"); r.skipped {
			continue
		}
		if s.run(r, false); r.status == 200 {
			b.succeeded++
		} else {
			b.failed++
		}
	}
	switch {
	case !b.cancelled.IsZero():
		if now.Sub(b.cancelled) < cancelling {
			return
		}
		b.end = "cancelled"
	case b.succeeded+b.failed == b.size:
		b.end = "completed"
	case ran == window || b.next == b.size && !slices.ContainsFunc(b.requests, func(r *request) bool { return r.is("stuck") }):
		b.end = "expired"
	default:
		return
	}
	if b.ended = now; !b.isAnthropic() {
		s.writeOutputs(b)
	}
}
