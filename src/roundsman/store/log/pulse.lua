-- A reducer's round: renews its lease, takes the shards that are its share, and pulses if nothing is left unread.
--   reducers, listening, gaps  as in listening.lua
--   shards                     as in unread.lua

local inbox, count, name, group = ARGV[2], tonumber(ARGV[3]), ARGV[4], ARGV[5]
local lease, lapse, most_gaps = tonumber(ARGV[6]), tonumber(ARGV[7]), tonumber(ARGV[8])
local reducers, listening, gaps = prefix .. 'reducers', prefix .. 'listening', prefix .. 'gaps'

-- A full Redis refuses a script's first write if that could take memory, and none after one that could not. Producers
-- are being refused too, so there is no pulse; but the shards need an owner, whose trimming may make room.
local full = type(redis.pcall('HSETNX', listening, 'epoch', group .. ' ' .. stamp(now))) ~= 'number'
redis.call('ZREMRANGEBYSCORE', reducers, '-inf', stamp(now))
redis.call('ZADD', reducers, stamp(now + lease), name)

-- Each owner reads through a group of its own, so that one who has lost a stream can take no entry from it.
local function regroup(stream, old, position)
  if old then redis.pcall('XGROUP', 'DESTROY', stream, old) end
  redis.pcall('XGROUP', 'DESTROY', stream, group)
  redis.call('XGROUP', 'CREATE', stream, group, position, 'MKSTREAM')
end

local function is_stream(key)
  local kind = redis.call('TYPE', key)
  kind = kind.ok or kind
  return kind == 'stream' or kind == 'none'
end

local function take_share()
  local names, owned, taken = redis.call('ZRANGE', reducers, 0, -1), {}, {}
  table.sort(names)
  for shard = 0, count - 1 do
    local state = redis.call('HMGET', shards, 'owner:' .. shard, 'at:' .. shard, 'held:' .. shard)
    local owner, position = state[1], state[2] or '0-0'
    if owner ~= group and names[shard % #names + 1] == name and tonumber(state[3] or 0) < now then
      regroup(prefix .. 'events:' .. shard, owner, position)
      redis.call('HSET', shards, 'owner:' .. shard, group, 'at:' .. shard, position)
      owner = group
      taken[#taken + 1] = {shard, position}
    end
    if owner == group then owned[#owned + 1] = shard end
  end
  return owned, taken
end

-- The inbox goes with shard 0.
local function take_inbox()
  if not is_stream(inbox) then return -1 end
  local router = redis.call('HGET', shards, 'inbox')
  if router ~= group then
    regroup(inbox, router, '0-0')
    redis.call('HSET', shards, 'inbox', group)
  end
  return 1
end

-- Joining the two gaps that lie closest forgives the least silence.
local function merge_closest_gaps()
  local all, best, narrowest = redis.call('LRANGE', gaps, 0, -1), 1, math.huge
  for index = 1, #all - 1 do
    local between = tonumber(string.match(all[index + 1], '^%S+')) - tonumber(string.match(all[index], ' (%S+)'))
    if between < narrowest then best, narrowest = index, between end
  end
  redis.call('LSET', gaps, best - 1, string.match(all[best], '^%S+') .. string.match(all[best + 1], ' .*'))
  redis.call('LREM', gaps, 1, all[best + 1])
end

local function record_gap(start, cause)
  local from, to = stamp(math.min(start, now)), stamp(now)
  if redis.call('RPUSH', gaps, from .. ' ' .. to .. ' ' .. cause) > most_gaps then merge_closest_gaps() end
  local gap = '{"start":' .. from .. ',"end":' .. to .. ',"cause":"' .. cause .. '"}'
  local event = '{"event_id":"gap-' .. from .. '-' .. to .. '","ts":' .. to .. ',"kind":"gap","gap":' .. gap .. '}'
  redis.call('XADD', prefix .. 'events:0', '*', 'data', event)
end

local function pulse()
  local state = redis.call('HMGET', listening, 'pulse', 'paused', 'cause')
  local last, paused, cause = tonumber(state[1] or 0), state[2], state[3]
  if paused then return end
  local behind = false
  for _, since in ipairs(unread_since(inbox, count)) do behind = behind or now - since > lapse end
  if full or behind then
    if now - last > lapse then redis.call('HSETNX', listening, 'cause', full and 'Redis full' or 'reducer behind') end
    return
  end
  if cause or now - last > lapse then
    record_gap(last, cause or 'not listening')
    redis.call('HDEL', listening, 'cause')
  end
  redis.call('HSET', listening, 'pulse', stamp(now))
end

local owned, taken = take_share()
local routes = owned[1] == 0 and take_inbox() or 0
pulse()
local unannounced = redis.call('EXISTS', prefix .. 'unannounced')
return {stamp(now), redis.call('HGET', listening, 'epoch') or '', routes, owned, taken, unannounced}
