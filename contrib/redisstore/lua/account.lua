-- An amount of money is two numbers, high * 2^32 + low with 0 <= low < 2^32,
-- because a double cannot hold all 64 bits.
local WORD, HALF = 4294967296, 2147483648
local floor, pack, unpackFrom = math.floor, struct.pack, struct.unpack
local KEEP = '6048000000' -- 70 days, in milliseconds

local function sum(high, low, otherHigh, otherLow)
  local carry = floor((low + otherLow) / WORD)
  return high + otherHigh + carry, low + otherLow - carry * WORD
end

local function above(high, low, otherHigh, otherLow)
  return high > otherHigh or (high == otherHigh and low > otherLow)
end

local overflowed = false
local function clamp(high, low)
  if high < HALF and high >= -HALF then return high, low end
  overflowed = true
  if high > 0 then return HALF - 1, WORD - 1 end
  return -HALF, 0
end

-- An account is one string: when it is next to be compared with the usage table,
-- when it last had a refund, and its days from the newest. A day is its date, the
-- epoch in which it was read from the usage table, spent and held.
local HEAD, HEAD_SIZE, DAY, DAY_SIZE, MOST_DAYS = '>dd', 16, '>i4di4I4i4I4', 28, 100
-- By key: the account, its size in Redis, and the last byte that has changed.
local accounts, sizes, changed = {}, {}, {}

-- A lifetime account has this one day, whatever the date.
local ALL_TIME = 2147483647
local function isLifetime(key) return key:sub(#KEYS[1] + 1, #KEYS[1] + 10) == ':lifetime:' end
local function dayIn(key, date) return isLifetime(key) and ALL_TIME or date end

local function open(key, stored)
  if not accounts[key] then
    if stored == nil then stored = redis.call('GET', key) end
    accounts[key], sizes[key] = stored or pack(HEAD, 0, 0), stored and #stored
  end
end

local function splice(key, at, length, text)
  local account = accounts[key]
  accounts[key] = account:sub(1, at - 1) .. text .. account:sub(at + length)
  if at + length > (changed[key] or 0) then changed[key] = at + length - 1 end
end

-- Returns where a day is or belongs, its length there, and its fields after the date.
local function findDay(key, date)
  local account = accounts[key]
  for at = HEAD_SIZE + 1, #account, DAY_SIZE do
    local found, epoch, spentHigh, spentLow, heldHigh, heldLow = unpackFrom(DAY, account, at)
    if found == date then return at, DAY_SIZE, epoch, spentHigh, spentLow, heldHigh, heldLow end
    if found < date then return at, 0, 0, 0, 0, 0, 0 end
  end
  return #account + 1, 0, 0, 0, 0, 0, 0
end

-- Reports whether a lifetime account has expired, and with it all that calls counted there.
local function isForgotten(key)
  if sizes[key] or not isLifetime(key) then return false end
  local _, _, _, spentHigh, spentLow = findDay(key, ALL_TIME) -- the usage table may have restored it
  return spentHigh == 0 and spentLow == 0
end

-- Adds to a day's spent and held. The halves added need not be in range.
local function post(key, date, moreSpentHigh, moreSpentLow, moreHeldHigh, moreHeldLow)
  date = dayIn(key, date)
  local at, length, epoch, spentHigh, spentLow, heldHigh, heldLow = findDay(key, date)
  spentHigh, spentLow = clamp(sum(spentHigh, spentLow, moreSpentHigh, moreSpentLow))
  heldHigh, heldLow = clamp(sum(heldHigh, heldLow, moreHeldHigh, moreHeldLow))
  if heldHigh < 0 then heldHigh, heldLow = 0, 0 end -- the account was lost beneath a hold
  splice(key, at, length, pack(DAY, date, epoch, spentHigh, spentLow, heldHigh, heldLow))
end

-- A refund is any step that lowers spend. Redis gets it before the usage table does, so an
-- account lists the refunds that the table may lack: by the call's key, a date and an amount.
local REFUND = '>i4dd'
local function refundsOf(key) return KEYS[1] .. ':refunds' .. key:sub(#KEYS[1] + 1) end

-- A reading of the table that is under way may be older than the refund.
local function distrustReadings(key) splice(key, 9, 8, pack('>d', now)) end

local function listRefund(key, call, date, high, low)
  redis.call('HSET', refundsOf(key), call, pack(REFUND, dayIn(key, date), high, low))
  redis.call('PEXPIRE', refundsOf(key), KEEP)
  distrustReadings(key)
end

local function lessRefunds(key, date, high, low)
  for _, refund in ipairs(redis.call('HVALS', refundsOf(key))) do
    local day, refundHigh, refundLow = unpackFrom(REFUND, refund)
    if day == date then high, low = sum(high, low, refundHigh, refundLow) end
  end
  return high, low
end

-- Returns the spent and held of a span, and whether all of it was read in epoch.
local function standing(key, from, to, epoch)
  local account, spentHigh, spentLow, heldHigh, heldLow, read = accounts[key], 0, 0, 0, 0, 0
  for at = HEAD_SIZE + 1, #account, DAY_SIZE do
    local date, readIn, a, b, c, d = unpackFrom(DAY, account, at)
    if date >= from and date <= to then
      spentHigh, spentLow, heldHigh, heldLow = spentHigh + a, spentLow + b, heldHigh + c, heldLow + d
      if readIn == epoch then read = read + 1 end
    end
    if date <= from then break end
  end
  spentHigh, spentLow = sum(spentHigh, spentLow, 0, 0)
  heldHigh, heldLow = sum(heldHigh, heldLow, 0, 0)
  return spentHigh, spentLow, heldHigh, heldLow, read > to - from
end

-- Takes in what the usage table says of a day. Charges reach the table after
-- Redis, so a table that shows more, less the refunds that it may lack, has seen
-- charges that Redis lost.
local function restore(key, date, epoch, high, low)
  local at, length, readIn, spentHigh, spentLow, heldHigh, heldLow = findDay(key, date)
  local _, refundedAt = unpackFrom(HEAD, accounts[key])
  if length > 0 and above(high, low, spentHigh, spentLow) then high, low = lessRefunds(key, date, high, low) end
  if length == 0 or (above(high, low, spentHigh, spentLow) and (readIn ~= epoch or now > refundedAt + MINUTE)) then
    spentHigh, spentLow = high, low
  end
  splice(key, at, length, pack(DAY, date, epoch, spentHigh, spentLow, heldHigh, heldLow))
  -- Look again soon, for charges that were between Redis and the table just now.
  if readIn ~= epoch then splice(key, 1, 8, pack('>d', now + 2 * SECOND)) end
end

-- Reports whether the account is due to be compared, and puts off the next time.
local function claimComparison(key)
  if unpackFrom(HEAD, accounts[key]) > now then return false end
  splice(key, 1, 8, pack('>d', now + 30 * SECOND))
  return true
end

-- Only a new day has the whole account written, and its life renewed. A new lifetime
-- account lasts a minute, unless keepLifetimes follows: it may only have been read.
local function saveAccounts()
  for key, last in pairs(changed) do
    if #accounts[key] == sizes[key] then
      redis.call('SETRANGE', key, '0', accounts[key]:sub(1, last))
    else
      redis.call('SET', key, accounts[key]:sub(1, HEAD_SIZE + MOST_DAYS * DAY_SIZE), 'PX', isLifetime(key) and '60000' or KEEP)
    end
  end
end

-- Makes a key last at least for this many milliseconds, or for ever if that is negative.
local function prolong(key, life)
  local left = redis.call('PTTL', key)
  if left >= 0 and life < 0 then
    redis.call('PERSIST', key)
  elseif left >= 0 and left < life then
    redis.call('PEXPIRE', key, millis(1000 * life))
  end
end

-- lives has a double for each of the last accounts up to KEYS[last].
local function keepLifetimes(lives, last)
  for at = 1, #lives, 8 do
    prolong(KEYS[last - (#lives - at - 7) / 8], (unpackFrom('>d', lives, at)))
  end
end
