-- Returns 0 for a grant. A refusal is the excess of requests and of tokens, each
-- with the time for which it has been draining; both are 0 if slots are short.
local requestRate, tokenRate, slots, estimate, lease, wantsFixed, isRequest = struct.unpack('>ddddddd', ARGV[3])

if claim or (overtakenUntil > now and redis.call('EXISTS', KEYS[2]) == 1) then
  save(now)
  return 0
end

wantsFixed = wantsFixed == 1
adopt(requests, requestRate, fixed, wantsFixed)
adopt(tokens, tokenRate, fixed, wantsFixed)
fixed = wantsFixed

local countsRequest, countsTokens = requestRate > 0 and isRequest == 1, tokenRate > 0
local requestsOver = countsRequest and excess(requests, 1, fixed) or 0
local tokensOver = countsTokens and excess(tokens, estimate, fixed) or 0
if requestsOver > 0 or tokensOver > 0 or (slots > 0 and inFlight >= slots) then
  save(now)
  return {requestsOver, now - requests.since, tokensOver, now - tokens.since}
end
