-- While the brake is on, says whether one more dispatch may be acted on. Answers 1 if so.
--   brake         hash: how many trials have proved themselves
--   brake:ACTION  sorted set: dispatches on trial, by since when. Failures have their own, as they can prove nothing.

local action, id, allowed, lasts, lapse = ARGV[2], ARGV[3], tonumber(ARGV[4]), tonumber(ARGV[5]), ARGV[6]
local brake, trials = prefix .. 'brake', prefix .. 'brake:' .. action

for index = 7, #ARGV do
  redis.call('HINCRBY', brake, 'proved', redis.call('ZREM', prefix .. 'brake:requeue', ARGV[index]))
end
local proved = redis.call('HINCRBY', brake, 'proved', 0)
redis.call('EXPIRE', brake, lapse)

redis.call('ZREMRANGEBYSCORE', trials, '-inf', stamp(now - lasts))
if redis.call('ZSCORE', trials, id) then return 1 end
if redis.call('ZCARD', trials) >= allowed + proved and not (action == 'fail' and proved > 0) then return 0 end
redis.call('ZADD', trials, stamp(now), id)
redis.call('EXPIRE', trials, ARGV[5])
return 1
