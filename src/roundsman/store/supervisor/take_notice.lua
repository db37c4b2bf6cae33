-- Takes a target's next notice under a lease, so that one sender has it, and another if that one dies.
--   notices:TARGET  as in relay_advance.lua

local queue = prefix .. 'notices:' .. ARGV[2]
local notice = redis.call('ZRANGEBYSCORE', queue, '-inf', stamp(now), 'LIMIT', 0, 1)[1]
if notice then redis.call('ZADD', queue, stamp(now + tonumber(ARGV[3])), notice) end
return notice
