-- Charges a claim that has passed judge.lua.
local deadline, counted = now + lease, 0
if countsRequest then requests.used, counted = requests.used + 1, 1 end
if countsTokens then tokens.used, counted = tokens.used + estimate, counted + 2 end
inFlight, nextReap = inFlight + 1, min(nextReap, deadline)
save(deadline + GRACE, id, struct.pack(CLAIM, deadline, estimate, requests.era, tokens.era, 1, counted))
return 0
