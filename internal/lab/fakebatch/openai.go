package fakebatch

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"
)

type file struct {
	id, name, purpose string
	created           time.Time
	content           []byte
}

func (f *file) object() object {
	return object{
		"id": f.id, "object": "file", "bytes": len(f.content), "created_at": f.created.Unix(),
		"filename": f.name, "purpose": f.purpose, "status": "processed",
	}
}

func (s *Service) addFile(name, purpose string, content []byte) *file {
	f := &file{id: s.newID("file-"), name: name, purpose: purpose, created: s.cfg.Now(), content: content}
	s.files = append(s.files, f)
	return f
}

func (s *Service) fileIndex(id string) int {
	return slices.IndexFunc(s.files, func(f *file) bool { return f.id == id })
}

func openAIError(status int, message string) object {
	kind := "invalid_request_error"
	if status >= 500 {
		kind = "server_error"
	}
	return object{"error": object{"message": message, "type": kind, "param": nil, "code": nil}}
}

func refuseOpenAI(w http.ResponseWriter, status int, message string) {
	send(w, status, openAIError(status, message))
}

func (s *Service) routeOpenAI(mux *http.ServeMux) {
	s.routeFiles(mux)
	mux.HandleFunc("POST /v1/batches", s.createOpenAI)
	mux.HandleFunc("GET /v1/batches", func(w http.ResponseWriter, r *http.Request) {
		var items []object
		for _, b := range s.batches {
			if !b.isAnthropic() {
				items = append(items, b.openAIObject())
			}
		}
		sendPage(w, items, r.URL.Query().Get("after"))
	})
	one := func(w http.ResponseWriter, r *http.Request) {
		switch b := s.find(r.PathValue("id"), false); {
		case b == nil:
			refuseOpenAI(w, http.StatusNotFound, "no such batch")
		case r.Method == http.MethodPost && b.end != "":
			refuseOpenAI(w, http.StatusConflict, "the batch has ended")
		default:
			if r.Method == http.MethodPost {
				s.cancel(b)
			}
			send(w, http.StatusOK, b.openAIObject())
		}
	}
	mux.HandleFunc("GET /v1/batches/{id}", one)
	mux.HandleFunc("POST /v1/batches/{id}/cancel", one)
	for _, path := range []string{"/v1/chat/completions", "/v1/responses", "/v1/embeddings"} {
		mux.HandleFunc("POST "+path, func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body) // a cut body is a bad request
			call := readRequest("", path, body)
			s.run(call, true)
			send(w, call.status, call.openAIReply(path))
		})
	}
}

func (s *Service) routeFiles(mux *http.ServeMux) {
	mux.HandleFunc("POST /v1/files", func(w http.ResponseWriter, r *http.Request) {
		part, header, err := r.FormFile("file")
		if err != nil || r.FormValue("purpose") != "batch" {
			refuseOpenAI(w, http.StatusBadRequest, "a file for the purpose batch is required")
			return
		}
		defer part.Close()
		content, _ := io.ReadAll(part) // the form has been read whole
		send(w, http.StatusOK, s.addFile(header.Filename, "batch", content).object())
	})
	mux.HandleFunc("GET /v1/files", func(w http.ResponseWriter, r *http.Request) {
		var items []object
		for _, f := range s.files {
			if purpose := r.URL.Query().Get("purpose"); purpose == "" || purpose == f.purpose {
				items = append(items, f.object())
			}
		}
		sendPage(w, items, r.URL.Query().Get("after"))
	})
	one := func(w http.ResponseWriter, r *http.Request) {
		switch i := s.fileIndex(r.PathValue("id")); {
		case i < 0:
			refuseOpenAI(w, http.StatusNotFound, "no such file")
		case r.Method == http.MethodDelete:
			s.files = slices.Delete(s.files, i, i+1)
			send(w, http.StatusOK, object{"id": r.PathValue("id"), "object": "file", "deleted": true})
		default:
			w.Header().Set("Content-Type", "application/octet-stream")
			_, _ = w.Write(s.files[i].content)
		}
	}
	mux.HandleFunc("GET /v1/files/{id}/content", one)
	mux.HandleFunc("DELETE /v1/files/{id}", one)
}

func (s *Service) createOpenAI(w http.ResponseWriter, r *http.Request) {
	var in struct {
		File     string `json:"input_file_id"`
		Window   string `json:"completion_window"`
		Endpoint string
		Metadata map[string]string
	}
	if json.NewDecoder(r.Body).Decode(&in) != nil || in.Window != "24h" || s.fileIndex(in.File) < 0 {
		refuseOpenAI(w, http.StatusBadRequest, "a file and a window of 24h are required")
		return
	}
	b := &batch{id: s.newID("batch_"), endpoint: in.Endpoint, inputFile: in.File, metadata: in.Metadata}
	ids := map[string]bool{}
	for text := range bytes.Lines(s.files[s.fileIndex(in.File)].content) {
		var l struct {
			CustomID    string `json:"custom_id"`
			Method, URL string
			Body        json.RawMessage
		}
		err := json.Unmarshal(text, &l)
		call := readRequest(l.CustomID, l.URL, l.Body)
		b.requests = append(b.requests, call)
		switch {
		case err != nil || l.Method != http.MethodPost || l.URL != in.Endpoint || ids[l.CustomID] || call.is("invalid"):
			b.fail("invalid_request", "the line is not valid", len(b.requests))
		case call.model != b.requests[0].model:
			b.fail("mismatched_model", "a batch has one model", len(b.requests))
		case call.is("poison"):
			b.fail("invalid_request", "the file is not valid", nil)
		}
		ids[l.CustomID] = true
	}
	s.add(b)
	send(w, http.StatusOK, b.openAIObject())
}

func (b *batch) fail(code, message string, line any) {
	b.errors = append(b.errors, object{"code": code, "message": message, "line": line, "param": nil})
}

// validate is where a full queue shows: well after the create has succeeded.
func (s *Service) validate(b *batch) {
	queued := s.queued(func(other *batch) int {
		if other.isAnthropic() || other.model != b.model {
			return 0
		}
		return other.tokens
	})
	if limit := s.cfg.QueueTokens; b.errors == nil && limit > 0 && queued+b.tokens > limit {
		b.fail("token_limit_exceeded", fmt.Sprintf("Enqueued token limit reached for %s. Limit: %d,%03d enqueued tokens.", b.model, limit/1000, limit%1000), nil)
		s.books.Full++
	}
	if b.errors != nil {
		b.end, b.requests = "failed", nil
		return
	}
	s.accept(b)
}

func (b *batch) openAIObject() object {
	o := object{
		"id": b.id, "object": "batch", "endpoint": b.endpoint, "input_file_id": b.inputFile, "completion_window": "24h",
		"created_at": b.created.Unix(), "expires_at": b.created.Add(window).Unix(), "metadata": b.metadata,
		"output_file_id": nil, "error_file_id": nil, "errors": nil,
		"request_counts": object{"total": b.size, "completed": b.succeeded, "failed": b.failed},
	}
	switch {
	case b.end != "":
		o["status"] = b.end
	case !b.cancelled.IsZero():
		o["status"] = "cancelling"
	case b.accepted:
		o["status"] = "in_progress"
	default:
		o["status"] = "validating"
	}
	if b.end == "failed" {
		o["errors"] = object{"object": "list", "data": b.errors}
	}
	if b.outputFile != "" {
		o["output_file_id"] = b.outputFile
	}
	if b.errorFile != "" {
		o["error_file_id"] = b.errorFile
	}
	return o
}

func (s *Service) writeOutputs(b *batch) {
	var good, bad bytes.Buffer
	for _, r := range b.requests {
		l, to := object{"id": s.newID("batch_req_"), "custom_id": r.customID, "response": nil, "error": nil}, &bad
		if r.status == 0 {
			l["error"] = object{"code": "batch_" + b.end, "message": "the request was not run"}
		} else {
			l["response"] = object{"status_code": r.status, "request_id": s.newID("req_"), "body": r.openAIReply(b.endpoint)}
		}
		if r.status == http.StatusOK {
			to = &good
		}
		_ = json.NewEncoder(to).Encode(l) // it writes to memory
	}
	if b.requests = nil; good.Len() > 0 {
		b.outputFile = s.addFile(b.id+"_output.jsonl", "batch_output", good.Bytes()).id
	}
	if bad.Len() > 0 {
		b.errorFile = s.addFile(b.id+"_error.jsonl", "batch_output", bad.Bytes()).id
	}
}

// openAIReply names the tier "default" in a batch too, as real replies do.
func (r *request) openAIReply(path string) object {
	if r.status != http.StatusOK {
		return openAIError(r.status, "could not serve "+r.label)
	}
	total := r.input + r.output
	switch path {
	case "/v1/embeddings":
		return object{
			"object": "list", "model": r.model, "data": []object{{"object": "embedding", "index": 0, "embedding": []float64{0.5, -0.25}}},
			"usage": object{"prompt_tokens": r.input, "total_tokens": total},
		}
	case "/v1/responses":
		return object{
			"id": "resp_1", "object": "response", "model": r.model, "status": "completed", "service_tier": "default",
			"output": []object{{"type": "message", "role": "assistant", "content": []object{{"type": "output_text", "text": r.label}}}},
			"usage":  object{"input_tokens": r.input, "output_tokens": r.output, "total_tokens": total},
		}
	}
	return object{
		"id": "chatcmpl-1", "object": "chat.completion", "model": r.model, "service_tier": "default",
		"choices": []object{{"index": 0, "finish_reason": "stop", "message": object{"role": "assistant", "content": r.label}}},
		"usage":   object{"prompt_tokens": r.input, "completion_tokens": r.output, "total_tokens": total},
	}
}
