-- ARGV[3] and ARGV[4] repeat the delivery's id and token, so that this need not decode it.
do
  local key = prefix .. 'new:' .. ARGV[3]
  if redis.call('HGET', key, 'token') == ARGV[4] then
    redis.call('HSETNX', key, 'started', stamp(now))
    return {'run'}
  end
end
