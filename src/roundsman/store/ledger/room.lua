-- Whether Redis has room for more of ours, short of its maxmemory.
--   room  string: the bytes that are left for new dispatches, less what has been taken since Redis was asked. Or 'any'
--   left:TOKEN  string, for a few seconds: a delivery that had no row has ended, and must not be registered

-- Besides its message, a dispatch takes about so much by the time that it has ended.
local DISPATCH_BYTES = 3000

-- The bytes that are left below this share of maxmemory, or nil if Redis tells of no limit.
local function room_below(share)
  local info = redis.pcall('INFO', 'memory')
  local function figure(name) return tonumber(string.match(info, '\n' .. name .. ':(%d+)') or 0) end
  if type(info) ~= 'string' or figure('maxmemory') == 0 then return nil end
  return math.floor(share * figure('maxmemory')) - figure('used_memory') + figure('mem_not_counted_for_evict')
end

-- For a new dispatch, which may well be over before it needs us.
local function take_room(bytes)
  local key = prefix .. 'room'
  local left = redis.call('GET', key)
  if not left then
    left = room_below(0.9)
    if left and left < bytes then return false end
    left = left and string.format('%d', left) or 'any'
    redis.call('SET', key, left, 'PX', 100)
  end
  if left == 'any' then return true end
  if tonumber(left) < bytes then return false end
  redis.call('DECRBY', key, string.format('%d', bytes))
  return true
end

-- For one that has lasted until a heartbeat, or has reported.
local function has_last_room(bytes) return (room_below(0.95) or bytes) >= bytes end
