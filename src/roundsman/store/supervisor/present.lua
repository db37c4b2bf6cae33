-- One of the supervisor's processes says that it is running.
--   presence  sorted set: "part host" by when it last said so

local presence, lifetime = prefix .. 'presence', tonumber(ARGV[3])

redis.call('ZADD', presence, string.format('%s.%06d', clock[1], tonumber(clock[2])), ARGV[2])
redis.call('ZREMRANGEBYSCORE', presence, '-inf', stamp(now - lifetime))
redis.call('EXPIRE', presence, lifetime)
