-- How far the reducers have come. Goes before the scripts that ask.
--   shards        hash: for each shard N, owner:N, at:N (the last entry folded), read:N (how many), held:N, rules:N
--   events:N, and the public inbox

local shards = prefix .. 'shards'

local function arrival_after(stream, position)
  local entry = redis.pcall('XRANGE', stream, '(' .. position, '+', 'COUNT', 1)[1]
  return entry and math.min(now, tonumber(string.match(entry[1], '%d+')) / 1000) or now
end

-- For each shard, when its oldest unread entry arrived, or else now. What waits in the inbox may be for any of them.
local function unread_since(inbox, count)
  local waiting, since = arrival_after(inbox, '0-0'), {}
  for shard = 0, count - 1 do
    local position = redis.call('HGET', shards, 'at:' .. shard) or '0-0'
    since[shard + 1] = math.min(waiting, arrival_after(prefix .. 'events:' .. shard, position))
  end
  return since
end
