-- Takes what is due, under a lease, so that any number of schedulers may run.
--   due:DUTY     sorted set: dispatch id by when it falls due
--   leased:DUTY  sorted set: dispatch id by when its lease runs out
--   beat         string: when a scheduler last looked

local most, lease_ends = tonumber(ARGV[2]), stamp(now + tonumber(ARGV[3]))
local spread = unpack or table.unpack
local taken, next_at = {}, now + 3600

for index, duty in ipairs({'probe', 'check'}) do
  local due, leased = prefix .. 'due:' .. duty, prefix .. 'leased:' .. duty
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', leased, '-inf', stamp(now), 'LIMIT', 0, most)) do
    redis.call('ZREM', leased, id)
    redis.call('ZADD', due, 'LT', stamp(now), id)
  end
  taken[index] = redis.call('ZRANGEBYSCORE', due, '-inf', stamp(now), 'LIMIT', 0, most)
  if #taken[index] > 0 then
    local leases = {}
    for place, id in ipairs(taken[index]) do
      leases[2 * place - 1], leases[2 * place] = lease_ends, id
    end
    redis.call('ZREMRANGEBYRANK', due, 0, #taken[index] - 1)
    redis.call('ZADD', leased, spread(leases))
  end
  local first = redis.call('ZRANGE', due, 0, 0, 'WITHSCORES')[2]
  next_at = math.min(next_at, tonumber(first or next_at))
end

redis.call('SET', prefix .. 'beat', stamp(now), 'EX', 86400)
return {taken[1], taken[2], stamp(now), stamp(next_at)}
