package fakeprovider

import (
	"encoding/binary"
	"hash/crc32"
	"net/http"
)

type bedrock struct{}

var bedrockFailures = failures{
	RateLimited:  {http.StatusTooManyRequests, "ThrottlingException", "Too many requests, please wait before trying again."},
	Billing:      {http.StatusTooManyRequests, "ThrottlingException", "Too many tokens per day, please wait before trying again."},
	TooLarge:     {http.StatusBadRequest, "ValidationException", "Input is too long for requested model."},
	Outage:       {http.StatusServiceUnavailable, "ServiceUnavailableException", "Bedrock is unable to process your request."},
	BadRequest:   {http.StatusBadRequest, "ValidationException", "The request is not valid."},
	Unauthorized: {http.StatusForbidden, "UnrecognizedClientException", "The security token included in the request is invalid."},
}

func (bedrock) quota(*call, meters, http.Header) {}

func (bedrock) status(f Fault) int { return bedrockFailures.of(f).status }

func (bedrock) refusal(c *call, h http.Header) object {
	row := bedrockFailures.of(c.fault)
	h.Set("X-Amzn-Errortype", row.code+":http://internal.amazon.com/coral/com.amazon.bedrock/")
	return object{"message": row.message}
}

func bedrockMetadata(c *call) object {
	u := c.usage
	return c.withUsage(object{"metrics": object{"latencyMs": 1}}, "usage", object{
		"inputTokens": u.Input, "outputTokens": u.Output, "totalTokens": u.total(),
		"cacheReadInputTokens": u.CacheRead, "cacheWriteInputTokens": u.CacheWrite,
	})
}

func (bedrock) whole(c *call) object {
	reply := bedrockMetadata(c)
	reply["output"] = object{"message": object{"role": "assistant", "content": list{object{"text": c.text(0, c.usage.visible())}}}}
	reply["stopReason"] = "end_turn"
	return reply
}

func (bedrock) open(_ *call, h http.Header) string {
	h.Set("Content-Type", "application/vnd.amazon.eventstream")
	return frame("event", "messageStart", object{"role": "assistant"})
}

func (bedrock) delta(_ *call, text string, _ int64) string {
	return frame("event", "contentBlockDelta", object{"contentBlockIndex": 0, "delta": object{"text": text}})
}

func (bedrock) finish(c *call) string {
	return frame("event", "contentBlockStop", object{"contentBlockIndex": 0}) +
		frame("event", "messageStop", object{"stopReason": "end_turn"}) +
		frame("event", "metadata", bedrockMetadata(c))
}

func (bedrock) broken(*call) string {
	return frame("exception", "serviceUnavailableException", object{"message": bedrockFailures[Outage].message})
}

// frame encodes one message of AWS's event stream: the total and header lengths,
// their CRC, the headers, the payload, and a CRC of all that.
func frame(kind, name string, payload object) string {
	const stringValue, overhead = 7, 16
	var headers []byte
	for _, header := range [][2]string{{":" + kind + "-type", name}, {":content-type", "application/json"}, {":message-type", kind}} {
		headers = append(append(headers, byte(len(header[0]))), header[0]...)
		headers = binary.BigEndian.AppendUint16(append(headers, stringValue), uint16(len(header[1])))
		headers = append(headers, header[1]...)
	}
	data := encode(payload)

	out := binary.BigEndian.AppendUint32(nil, uint32(overhead+len(headers)+len(data)))
	out = binary.BigEndian.AppendUint32(out, uint32(len(headers)))
	out = binary.BigEndian.AppendUint32(out, crc32.ChecksumIEEE(out))
	out = append(append(out, headers...), data...)
	return string(binary.BigEndian.AppendUint32(out, crc32.ChecksumIEEE(out)))
}
