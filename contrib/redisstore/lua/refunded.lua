-- KEYS: the book, a call whose refund the usage table now has, and the call's accounts.
for i = 3, #KEYS do
  if redis.call('HDEL', refundsOf(KEYS[i]), KEYS[2]) == 1 then
    open(KEYS[i])
    if sizes[KEYS[i]] then distrustReadings(KEYS[i]) end
  end
end
saveAccounts()
return 0
