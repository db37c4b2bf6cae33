if not token and delivery.use and not (delivery.names_attempt or delivery.running or delivery.starts_in) then
  local id, use, message = delivery.id, delivery.use, ARGV[3]
  local row_key = prefix .. 'ledger:' .. id
  local known = redis.call('EXISTS', row_key, row_key .. '~' .. use, done_key(id), prefix .. 'spent:' .. use .. ':' .. id)
  if known == 0 and not delivery.task_id and may_be_brief() and take_room(DISPATCH_BYTES + #message) then
    local at, by = stamp(now), delivery.parent or ''
    redis.call('HSET', new_key, 'delivery', ARGV[2], 'message', message, 'token', delivery.token, 'opened', at, 'parent', by)
    redis.call('ZADD', prefix .. 'unannounced', at, id)
    return {'run', delivery.attempt, delivery.leg, id, delivery.fresh and delivery.fresh_use or use, ''}
  end
end
