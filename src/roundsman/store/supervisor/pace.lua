-- Lets so many go each second, and gives the rest turns at that pace. Answers {how many may go now, the first turn}.
--   pace  hash: until when the allowance is used, and the last turn that has been given

local wanted, per_second, at_once = tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local key = prefix .. 'pace'
local stored = redis.call('HMGET', key, 'used_until', 'last_turn')
local used_until = math.max(tonumber(stored[1]) or 0, now - at_once / per_second)
local first_turn = math.max(tonumber(stored[2]) or 0, now + 1)

local allowed = math.max(0, math.min(wanted, math.floor((now - used_until) * per_second + 0.5)))
local last_turn = first_turn + (wanted - allowed) / per_second
redis.call('HSET', key, 'used_until', stamp(used_until + allowed / per_second), 'last_turn', stamp(last_turn))
redis.call('EXPIRE', key, string.format('%d', math.ceil(last_turn - now + at_once / per_second)))
return {allowed, stamp(first_turn)}
