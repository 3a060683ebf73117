-- ARGV: a channel and a notice.
return redis.call('PUBLISH', ARGV[1], ARGV[2])
