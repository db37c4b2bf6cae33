-- Stores a message as an unannounced dispatch, if nothing else is known of its id. Whether it has.
local function store_unannounced(delivery, described, message)
  if not delivery.use or delivery.task_id or delivery.names_attempt or delivery.running or delivery.starts_in then return false end
  local id, use = delivery.id, delivery.use
  local key, row_key = prefix .. 'new:' .. id, prefix .. 'ledger:' .. id
  local known = redis.call('EXISTS', key, row_key, row_key .. '~' .. use, done_key(id), prefix .. 'spent:' .. use .. ':' .. id)
  if known > 0 or not may_be_brief() or not take_room(DISPATCH_BYTES + #message) then return false end
  local at, parent = stamp(now), delivery.parent or ''
  redis.call('HSET', key, 'delivery', described, 'message', message, 'token', delivery.token, 'opened', at, 'parent', parent)
  redis.call('ZADD', prefix .. 'unannounced', at, id)
  return true
end
