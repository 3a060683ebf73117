package fakebatch

import (
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"slices"
)

var customID = regexp.MustCompile(`^[a-zA-Z0-9_-]{1,64}$`)

func anthropicError(status int, message string) object {
	kind := map[int]string{400: "invalid_request_error", 404: "not_found_error", 429: "rate_limit_error", 500: "api_error"}[status]
	return object{"type": "error", "error": object{"type": kind, "message": message}}
}

func refuseAnthropic(w http.ResponseWriter, status int, message string) {
	send(w, status, anthropicError(status, message))
}

func (s *Service) routeAnthropic(mux *http.ServeMux) {
	mux.HandleFunc("POST /v1/messages", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // a cut body is a bad request
		call := readRequest("", r.URL.Path, body)
		s.run(call, true)
		send(w, call.status, call.anthropicReply("standard"))
	})
	mux.HandleFunc("POST /v1/messages/batches", s.createAnthropic)
	mux.HandleFunc("GET /v1/messages/batches", func(w http.ResponseWriter, r *http.Request) {
		var items []object
		for _, b := range s.batches {
			if b.isAnthropic() {
				items = append(items, b.anthropicObject())
			}
		}
		sendPage(w, items, r.URL.Query().Get("after_id"))
	})
	one := func(pattern string, mustHaveEnded bool, handle func(http.ResponseWriter, *batch)) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			switch b := s.find(r.PathValue("id"), true); {
			case b == nil:
				refuseAnthropic(w, http.StatusNotFound, "no such batch")
			case mustHaveEnded && b.end == "":
				refuseAnthropic(w, http.StatusBadRequest, "the batch has not ended")
			default:
				handle(w, b)
			}
		})
	}
	one("GET /v1/messages/batches/{id}", false, func(w http.ResponseWriter, b *batch) { send(w, http.StatusOK, b.anthropicObject()) })
	one("POST /v1/messages/batches/{id}/cancel", false, func(w http.ResponseWriter, b *batch) {
		if b.end == "" {
			s.cancel(b)
		}
		send(w, http.StatusOK, b.anthropicObject())
	})
	one("GET /v1/messages/batches/{id}/results", true, sendResults)
	one("DELETE /v1/messages/batches/{id}", true, func(w http.ResponseWriter, b *batch) {
		s.batches = slices.DeleteFunc(s.batches, func(other *batch) bool { return other == b })
		send(w, http.StatusOK, object{"id": b.id, "type": "message_batch_deleted"})
	})
}

func (s *Service) createAnthropic(w http.ResponseWriter, r *http.Request) {
	var in struct {
		Requests []struct {
			CustomID string `json:"custom_id"`
			Params   json.RawMessage
		}
	}
	if json.NewDecoder(r.Body).Decode(&in) != nil || len(in.Requests) == 0 {
		refuseAnthropic(w, http.StatusBadRequest, "requests are required")
		return
	}
	b, ids := &batch{id: s.newID("msgbatch_"), endpoint: "/v1/messages"}, map[string]bool{}
	for _, l := range in.Requests {
		call := readRequest(l.CustomID, b.endpoint, l.Params)
		if !customID.MatchString(l.CustomID) || ids[l.CustomID] || call.is("poison") {
			refuseAnthropic(w, http.StatusBadRequest, "a request is not valid")
			return
		}
		b.requests, ids[l.CustomID] = append(b.requests, call), true
	}
	queued := s.queued(func(other *batch) int {
		if other.isAnthropic() {
			return other.size
		}
		return 0
	})
	if limit := s.cfg.QueueRequests; limit > 0 && queued+len(b.requests) > limit {
		s.books.Full++
		refuseAnthropic(w, http.StatusTooManyRequests, "too many requests are waiting")
		return
	}
	s.add(b)
	s.accept(b)
	send(w, http.StatusOK, b.anthropicObject())
}

// notRun is the result of a request that the batch never got to.
func (b *batch) notRun() string {
	if b.end == "cancelled" {
		return "canceled"
	}
	return "expired"
}

func (b *batch) anthropicObject() object {
	counts := object{"processing": b.size, "succeeded": 0, "errored": 0, "canceled": 0, "expired": 0}
	o := object{
		"id": b.id, "type": "message_batch", "processing_status": "in_progress", "request_counts": counts,
		"created_at": b.created, "expires_at": b.created.Add(window),
		"ended_at": nil, "archived_at": nil, "cancel_initiated_at": nil, "results_url": nil,
	}
	if !b.cancelled.IsZero() {
		o["processing_status"], o["cancel_initiated_at"] = "canceling", b.cancelled
	}
	if b.end != "" {
		o["processing_status"], o["ended_at"], o["results_url"] = "ended", b.ended, "/v1/messages/batches/"+b.id+"/results"
		counts["processing"], counts["succeeded"], counts["errored"] = 0, b.succeeded, b.failed
		counts[b.notRun()] = b.size - b.succeeded - b.failed
	}
	return o
}

func sendResults(w http.ResponseWriter, b *batch) {
	w.Header().Set("Content-Type", "application/x-jsonl")
	for _, r := range b.requests {
		result := object{"type": b.notRun()}
		if r.status == http.StatusOK {
			result = object{"type": "succeeded", "message": r.anthropicReply("batch")}
		} else if r.status != 0 {
			result = object{"type": "errored", "error": r.anthropicReply("batch")}
		}
		_ = json.NewEncoder(w).Encode(object{"custom_id": r.customID, "result": result}) // it writes to memory
	}
}

func (r *request) anthropicReply(tier string) object {
	if r.status != http.StatusOK {
		return anthropicError(r.status, "could not serve "+r.label)
	}
	return object{
		"id": "msg_1", "type": "message", "role": "assistant", "model": r.model, "stop_reason": "end_turn",
		"content": []object{{"type": "text", "text": r.label}},
		"usage":   object{"input_tokens": r.input, "output_tokens": r.output, "service_tier": tier},
	}
}
