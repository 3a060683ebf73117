package fakeprovider

import (
	"context"
	"encoding/json"
	"net/http"
	"strconv"
	"time"
	"unicode/utf8"
)

type (
	object = map[string]any
	list   = []any
)

// dialect is how one API words its replies.
type dialect interface {
	// quota sets the headers that say what is left.
	quota(c *call, all meters, h http.Header)
	// status and refusal describe a fault that refuses the call.
	status(f Fault) int
	refusal(c *call, h http.Header) object
	// whole is a reply that is not streamed.
	whole(c *call) object

	// A stream is open, a delta for each piece of text, then finish or broken.
	// sent counts the visible tokens so far, that piece included.
	open(c *call, h http.Header) string
	delta(c *call, text string, sent int64) string
	finish(c *call) string
	broken(c *call) string
}

func (p *Provider) serveWhole(ctx context.Context, w http.ResponseWriter, c *call) {
	p.bill(c, c.usage.after(0), false)
	if c.fault == Hang {
		<-ctx.Done()
	}
	if !pause(ctx, p.cfg.Latency+time.Duration(c.usage.Output)*p.cfg.PerToken) {
		return
	}
	p.bill(c, c.usage, c.fault == None)
	reply := encode(c.dialect.whole(c))
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(reply)))
	if c.fault == Drop {
		reply = reply[:len(reply)/2] // the server closes a connection that it owes bytes
	}
	send(w, reply)
}

func (p *Provider) serveStream(ctx context.Context, w http.ResponseWriter, c *call) {
	p.bill(c, c.usage.after(0), false)
	if !pause(ctx, p.cfg.Latency+time.Duration(c.usage.Reasoning)*p.cfg.PerToken) {
		return
	}
	w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
	send(w, c.dialect.open(c, w.Header()))

	end := c.usage.visible()
	if c.fault != None && c.fault != NoUsage {
		end = (end + 1) / 2
	}
	for sent := int64(0); sent < end; {
		n := min(p.cfg.ChunkTokens, end-sent)
		if !pause(ctx, time.Duration(n)*p.cfg.PerToken) {
			return
		}
		sent += n
		p.bill(c, c.usage.after(sent), false)
		send(w, c.dialect.delta(c, c.text(sent-n, sent), sent))
	}
	p.endStream(ctx, w, c)
}

func (p *Provider) endStream(ctx context.Context, w http.ResponseWriter, c *call) {
	switch c.fault {
	case Hang:
		<-ctx.Done()
	case Drop:
		panic(http.ErrAbortHandler)
	case StreamError:
		send(w, c.dialect.broken(c))
	default:
		p.bill(c, c.usage, c.fault == None && (c.api != Chat || c.streamUsage))
		send(w, c.dialect.finish(c))
	}
}

// withUsage adds the usage to a reply, unless the call is to go without.
func (c *call) withUsage(reply object, key string, usage object) object {
	if c.fault != NoUsage {
		reply[key] = usage
	}
	return reply
}

// text returns the reply from one token to another. It never splits a character.
func (c *call) text(from, to int64) string {
	if c.reply == nil {
		return Text(to - from)
	}
	reply := *c.reply
	offset := func(token int64) int {
		at := min(int(token)*len(word), len(reply))
		for at < len(reply) && !utf8.RuneStart(reply[at]) {
			at++
		}
		return at
	}
	if to == c.usage.visible() {
		return reply[offset(from):]
	}
	return reply[offset(from):offset(to)]
}

func (c *call) id(prefix string) string { return prefix + strconv.Itoa(c.index+1) }

// send ignores errors: a client that has gone shows in the request's context.
func send(w http.ResponseWriter, text string) {
	_, _ = w.Write([]byte(text))
	_ = http.NewResponseController(w).Flush()
}

func writeJSON(w http.ResponseWriter, status int, reply object) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write([]byte(encode(reply)))
}

func encode(v object) string {
	data, err := json.Marshal(v)
	if err != nil {
		panic(err) // replies hold only strings, numbers, lists and objects
	}
	return string(data)
}

func dataEvent(v object) string { return "data: " + encode(v) + "\n\n" }

// typedEvent names its kind twice, as Anthropic and the responses API do.
func typedEvent(kind string, v object) string {
	v["type"] = kind
	return "event: " + kind + "\n" + dataEvent(v)
}

func setCount(h http.Header, name string, n int64) { h.Set(name, strconv.FormatInt(n, 10)) }

// failure is one row of an API's table of errors.
type failure struct {
	status        int
	code, message string
}

type failures map[Fault]failure

// of treats a fault that the API has no row for as a bad request.
func (table failures) of(f Fault) failure {
	if row, ok := table[f]; ok {
		return row
	}
	return table[BadRequest]
}
