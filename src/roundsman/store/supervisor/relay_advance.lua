-- Moves the position and queues the notices for what lay between, unless another has done so. Answers 1 if it did.
--   relay           as in relay_read.lua. ARGV[2] is the field that moves: `at`, or `reported`, the last report's time
--   notices:TARGET  sorted set: each notice, as JSON, by when it is next to be tried
--   notices         hash: counts of those sent, failed and dropped

local relay, field, from, to, most, lifetime = prefix .. 'relay', ARGV[2], ARGV[3], ARGV[4], tonumber(ARGV[5]), ARGV[6]

if (redis.call('HGET', relay, field) or '0-0') ~= from then return 0 end
redis.call('HSET', relay, field, to)
redis.call('EXPIRE', relay, lifetime)

for index = 7, #ARGV, 2 do
  local queue = prefix .. 'notices:' .. ARGV[index]
  if redis.call('ZCARD', queue) < most then
    -- The small step keeps them in order.
    redis.call('ZADD', queue, string.format('%.6f', now - 0.01 + index / 1e6), ARGV[index + 1])
    redis.call('EXPIRE', queue, lifetime)
  else
    redis.call('HINCRBY', prefix .. 'notices', 'dropped', 1)
    redis.call('EXPIRE', prefix .. 'notices', lifetime)
  end
end
return 1
