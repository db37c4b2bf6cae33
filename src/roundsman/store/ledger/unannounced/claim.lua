if is_own then
  if not started then redis.call('HSET', new_key, 'started', stamp(now)) end
  return {'run', '', ''}
end
