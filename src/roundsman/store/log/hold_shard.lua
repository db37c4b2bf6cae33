-- Takes a shard from its reducer, for a rebuild, and keeps reducers off it for a while. Returns its position, or
-- nothing if another rebuild holds it.
--   shards  as in unread.lua

local shard, name, seconds = ARGV[2], ARGV[3], tonumber(ARGV[4])
local shards = prefix .. 'shards'
local state = redis.call('HMGET', shards, 'owner:' .. shard, 'at:' .. shard, 'held:' .. shard)
local owner, position = state[1], state[2] or '0-0'

if owner ~= name and tonumber(state[3] or 0) > now then return false end
if owner and owner ~= name then redis.pcall('XGROUP', 'DESTROY', prefix .. 'events:' .. shard, owner) end
redis.call('HSET', shards, 'owner:' .. shard, name, 'at:' .. shard, position, 'held:' .. shard, stamp(now + seconds))
return position
