-- Whether Redis has room for more of ours: whether it would stay under nine tenths of its maxmemory.
--   room  string: the bytes that are left, less what has been taken since Redis was asked. Or 'any'

local function measure_room()
  local info = redis.pcall('INFO', 'memory')
  local function figure(name) return tonumber(string.match(info, '\n' .. name .. ':(%d+)') or 0) end
  if type(info) ~= 'string' or figure('maxmemory') == 0 then return 'any' end
  return string.format('%d', math.floor(0.9 * figure('maxmemory')) - figure('used_memory') + figure('mem_not_counted_for_evict'))
end

local function take_room(bytes)
  local key = prefix .. 'room'
  local left = redis.call('GET', key)
  if not left then
    left = measure_room()
    if left ~= 'any' and tonumber(left) < bytes then return false end
    redis.call('SET', key, left, 'PX', 100)
  end
  if left == 'any' then return true end
  if tonumber(left) < bytes then return false end
  redis.call('DECRBY', key, string.format('%d', bytes))
  return true
end

-- With its message, a dispatch takes about so much by the time that it has ended.
local DISPATCH_BYTES = 3000
