if is_own and started then
  if not state then redis.call('HSET', new_key, 'state', ARGV[3], 'outcome', ARGV[4]) end
  return 1
end
