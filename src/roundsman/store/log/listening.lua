-- Reads all that `store.listening` tells, at one moment.
--   listening  hash: pulse (the last), paused, cause (of the gap that is open), epoch
--   gaps       list of "start end cause", the oldest first
--   reducers   sorted set: each reducer by when its lease ends

local state = redis.call('HMGET', prefix .. 'listening', 'pulse', 'paused', 'cause')
local heard_until = {}
for index, since in ipairs(unread_since(ARGV[2], tonumber(ARGV[3]))) do heard_until[index] = stamp(since) end

return {
  stamp(now), state[1] or '0', state[2] and 1 or 0, state[3] or '',
  redis.call('ZCOUNT', prefix .. 'reducers', stamp(now), '+inf'),
  heard_until, redis.call('LRANGE', prefix .. 'gaps', 0, -1),
}
