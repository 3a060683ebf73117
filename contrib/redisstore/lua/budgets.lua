-- The reply is the epoch, the writes, six flags, the call's state before, and for
-- each limit its standing and a byte for each alert: 1 if it is the claimant's.
-- Last comes the amount and date at which the call was final before, if those were remembered.
local before, oldHigh, oldLow, _ = UNKNOWN, 0, 0, nil
if call then before = call:byte() end
if before == HELD or before == PROVISIONAL then _, _, oldHigh, oldLow = unpackFrom(CALL, call) end

-- Looks at the limits before the step: is there room, and are the totals known?
local function survey()
  local fits, known, at = true, true, firstLimit
  while at <= #ARGV[2] do
    local account, from, to, enforced, capHigh, capLow, alerts, after = unpackFrom(LIMIT, ARGV[2], at)
    local spentHigh, spentLow, heldHigh, heldLow, read = standing(KEYS[3 + account], from, to, epoch)
    if enforced == 1 then
      local high, low = sum(spentHigh, spentLow, heldHigh + costHigh, heldLow + costLow)
      fits = fits and above(capHigh, capLow, 0, 0) and above(capHigh, capLow, spentHigh, spentLow)
        and not above(high, low, capHigh, capLow)
    end
    known, at = known and read, after + 8 * alerts
  end
  for i = 3, 2 + counted * hasTable do known = known and select(3, findDay(KEYS[i], dayIn(KEYS[i], date))) == epoch end
  return fits, known or hasTable == 0
end

local function hold()
  for i = 3, 2 + counted do clamp(sum(costHigh, costLow, select(6, findDay(KEYS[i], dayIn(KEYS[i], date))))) end
  if overflowed then return end
  for i = 3, 2 + counted do post(KEYS[i], date, 0, 0, costHigh, costLow) end
  local names = table.concat(KEYS, '\0', 3, 2 + counted)
  redis.call('SET', KEYS[2], pack(CALL, HELD, date, costHigh, costLow, ARGV[4]) .. names, 'PX', KEEP)
  -- The member '' is never due. It keeps the set, and so its expiry, between calls.
  local isNew = redis.call('ZADD', leases, now + lease, KEYS[2], '9007199254740992', '') == 2
  if isNew or now + lease < nextLapse then
    redis.call('PEXPIRE', leases, KEEP)
    nextLapse, dirty = math.min(nextLapse, now + lease), true
  end
end

local function conclude()
  local high, low = costHigh, costLow
  if step == CANCEL then high, low = 0, 0 end
  for i = 3, 2 + counted do
    local moreHigh, moreLow = high, low
    if before == PROVISIONAL and not isForgotten(KEYS[i]) then moreHigh, moreLow = high - oldHigh, low - oldLow end
    if before == HELD then
      post(KEYS[i], date, moreHigh, moreLow, -oldHigh, -oldLow)
    else
      post(KEYS[i], date, moreHigh, moreLow, 0, 0)
    end
    if hasTable == 1 and sum(0, 0, moreHigh, moreLow) < 0 then listRefund(KEYS[i], KEYS[2], date, moreHigh, moreLow) end
  end
  local after = string.char(step == CANCEL and CANCELLED or FINAL)
  if step == PROVISIONAL_SETTLE then after = pack(CALL, PROVISIONAL, date, high, low, '') end
  if ARGV[7] == '1' then after = after .. pack('>i4I4i4', high, low, date) end
  redis.call('SET', KEYS[2], after, 'PX', KEEP)
  if before == HELD then redis.call('ZREM', leases, KEYS[2]) end
end

local function claims(account, span, amount)
  local key = KEYS[1] .. ':alert:' .. span .. amount .. account:sub(#KEYS[1] + 1)
  local lifetime = isLifetime(account)
  local own = redis.call('SET', key, ARGV[3], 'NX', 'PX', lifetime and '60000' or KEEP) or redis.call('GET', key) == ARGV[3]
  if lifetime then prolong(key, redis.call('PTTL', account)) end
  return own
end

local function review()
  local text, at, limits = '', firstLimit, ARGV[2]
  while at <= #limits do
    local account, from, to, _, _, _, alerts, after = unpackFrom(LIMIT, limits, at)
    local spentHigh, spentLow, heldHigh, heldLow = standing(KEYS[3 + account], from, to, epoch)
    spentHigh, spentLow = clamp(spentHigh, spentLow)
    text = text .. pack('>i4I4i4I4', spentHigh, spentLow, clamp(heldHigh, heldLow))
    for amount = after, after + 8 * alerts - 1, 8 do
      local high, low = unpackFrom('>i4I4', limits, amount)
      local claimed = above(spentHigh, spentLow, high, low)
        and claims(KEYS[3 + account], string.format('%d:%d:', from, to), string.format('%.0f:%.0f', high, low))
      text = text .. (claimed and '\1' or '\0')
    end
    at = after + 8 * alerts
  end
  return text
end

local fits, known, refused, compare, lapsed = true, true, false, false, false
if step == RESERVE or hasTable == 1 then fits, known = survey() end
if known and step == RESERVE then
  refused = before == UNKNOWN and not fits
  if before == UNKNOWN and fits then hold() end
elseif known and step ~= READ and before < FINAL and not (before == PROVISIONAL and step == PROVISIONAL_SETTLE) then
  conclude()
end
if known and hasTable == 1 and step ~= RESERVE then
  for i = 3, 2 + opened do compare = claimComparison(KEYS[i]) or compare end
  lapsed = redis.call('EXISTS', outbox) == 1
end

saveAccounts()
keepLifetimes(ARGV[6], 2 + counted)
-- Writes are counted to show a loss of spend, and a hold is not spend.
if dirty or (step ~= RESERVE and next(changed)) then
  writes = writes + 1
  redis.call('SET', KEYS[1], pack(BOOK, epoch, writes, nextLapse), 'PX', KEEP)
end
return pack('>ddBBBBBBB', epoch, writes, known and 0 or 1, refused and 1 or 0, overflowed and 1 or 0,
  compare and 1 or 0, lapsed and 1 or 0, now >= nextLapse and 1 or 0, before) .. (known and review() or '')
  .. (before == FINAL and call:sub(2) or '')
