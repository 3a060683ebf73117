-- KEYS: the book, the call, the accounts that it counts in, accounts that are only
-- read, and calls whose end has been acknowledged.
-- ARGV: time, figures and limits, the claimant, the record, readings of the table,
-- how long to keep each lifetime account, and 1 if the amount is to be remembered.
local READ, RESERVE, PROVISIONAL_SETTLE, SETTLE, CANCEL = 0, 1, 2, 3, 4
local UNKNOWN, HELD, PROVISIONAL, FINAL, CANCELLED = 0, 1, 2, 3, 4
local BOOK, CALL, LIMIT, READING = '>ddd', '>Bi4i4I4s', '>Bi4i4Bi4I4B', '>Bi4i4I4'
local NEVER, LAPSES_PER_STEP = 2 ^ 53, 200

local seenEpoch, seenWrites, lease, step, hasTable, counted, opened, date, costHigh, costLow, firstLimit =
  unpackFrom('>dddBBBBi4i4I4', ARGV[2])
local leases, outbox = KEYS[1] .. ':leases', KEYS[1] .. ':lapsed'

local stored = redis.call('MGET', unpack(KEYS, 1, 2 + opened))
local call = stored[2]
for i = 3, 2 + opened do open(KEYS[i], stored[i]) end

-- A replica that has seen a later state than the book's proves that writes were
-- lost. A new epoch tells the other replicas, and outdates all readings.
local epoch, writes, nextLapse, dirty = 0, 0, NEVER, false
if stored[1] then epoch, writes, nextLapse = unpackFrom(BOOK, stored[1]) end
if epoch == 0 or seenEpoch > epoch or (seenEpoch == epoch and seenWrites > writes) then
  epoch, dirty = math.max(now, epoch + 1, seenEpoch + 1), true
end

-- A hold whose lease has ended becomes a provisional charge.
if now >= nextLapse then
  for _, key in ipairs(redis.call('ZRANGEBYSCORE', leases, '-inf', now, 'LIMIT', 0, LAPSES_PER_STEP)) do
    local held = redis.call('GET', key)
    if held and held:byte() == HELD then
      local _, day, high, low, record, at = unpackFrom(CALL, held)
      for account in held:sub(at):gmatch('%Z+') do
        open(account)
        if not isForgotten(account) then post(account, day, high, low, -high, -low) end
      end
      redis.call('SET', key, pack(CALL, PROVISIONAL, day, high, low, ''), 'PX', KEEP)
      if record ~= '' then
        redis.call('SADD', outbox, record)
        redis.call('PEXPIRE', outbox, KEEP)
      end
    end
    redis.call('ZREM', leases, key)
  end
  redis.call('PEXPIRE', leases, KEEP)
  nextLapse = tonumber(redis.call('ZRANGE', leases, 0, 0, 'WITHSCORES')[2]) or NEVER
  call, dirty, overflowed = redis.call('GET', KEYS[2]), true, false
end

local readings = ARGV[5]
if readings ~= '' and unpackFrom('>d', readings) == epoch then
  for at = 9, #readings, 13 do
    local account, day, high, low = unpackFrom(READING, readings, at)
    restore(KEYS[3 + account], day, epoch, high, low)
  end
end

-- An acknowledged step is not repeated, so only a stray copy of it is left to fear.
for i = 3 + opened, #KEYS do redis.call('PEXPIRE', KEYS[i], '120000') end
