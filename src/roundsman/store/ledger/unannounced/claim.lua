-- ARGV[4] and ARGV[5] repeat the delivery's id and token, so that this need not decode it.
do
  local key = prefix .. 'new:' .. ARGV[4]
  local stored = redis.call('HMGET', key, 'token', 'started')
  if stored[1] == ARGV[5] and not stored[2] then
    redis.call('HSET', key, 'started', stamp(now), 'pid', ARGV[3])
    return {'run'}
  end
end
