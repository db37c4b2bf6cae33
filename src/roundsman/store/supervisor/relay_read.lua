-- Gives the position in the changes stream up to which notices have been made, or nothing to one who stands by while
-- another is at that work.
--   relay  hash: at (the position), looked (when the first in line last asked)

local relay, standing_by, patience, lifetime = prefix .. 'relay', ARGV[2] == '1', tonumber(ARGV[3]), ARGV[4]

if not standing_by then
  redis.call('HSET', relay, 'looked', stamp(now))
  redis.call('EXPIRE', relay, lifetime)
elseif now - tonumber(redis.call('HGET', relay, 'looked') or 0) < patience then
  return nil
end
return {stamp(now), redis.call('HGET', relay, 'at') or '0-0'}
