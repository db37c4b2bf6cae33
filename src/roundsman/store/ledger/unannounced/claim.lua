-- From ARGV[4] on come the delivery's id, token and send record again, so that this need not decode it.
do
  local key = prefix .. 'new:' .. ARGV[4]
  local stored = redis.call('HMGET', key, 'token', 'started')
  if stored[1] == ARGV[5] and not stored[2] then
    redis.call('HSET', key, 'started', stamp(now), 'pid', ARGV[3])
    if ARGV[6] ~= '' then close_record(ARGV[6]) end
    return {'run'}
  end
end
