-- Opens or clears an alarm, and says so only if that changed anything.
--   alarms        hash: "code subject" to the open alarm
--   alarms:since  sorted set: the same names by when they were raised
--   alarms:acknowledged  hash: the same names, to when a person acknowledged them
--   events:0, and the public changes stream

local changes, name, alarm, event, change = ARGV[2], ARGV[3], ARGV[4], ARGV[5], ARGV[6]
local lapse, most_open, most_changes = tonumber(ARGV[7]), tonumber(ARGV[8]), ARGV[9]
local alarms, since = prefix .. 'alarms', prefix .. 'alarms:since'
local acknowledged, is_occurrence = prefix .. 'alarms:acknowledged', ARGV[10] == '1'

local function forget(old)
  redis.call('HDEL', alarms, old)
  redis.call('HDEL', acknowledged, old)
  return redis.call('ZREM', since, old)
end

for _, old in ipairs(redis.call('ZRANGEBYSCORE', since, '-inf', stamp(now - lapse))) do forget(old) end

if alarm == '' then
  if forget(name) == 0 then return 0 end
else
  if is_occurrence and redis.call('HEXISTS', acknowledged, name) == 1 then forget(name) end
  if redis.call('HSETNX', alarms, name, alarm) == 0 then return 0 end
  redis.call('HDEL', acknowledged, name)
  redis.call('ZADD', since, stamp(now), name)
  for _, old in ipairs(redis.call('ZRANGE', since, 0, -most_open - 1)) do forget(old) end
  redis.call('EXPIRE', alarms, lapse)
  redis.call('EXPIRE', since, lapse)
end

redis.call('XADD', prefix .. 'events:0', 'MAXLEN', '~', redis.call('GET', prefix .. 'most_events') or '125000', '*', 'data', event)
redis.call('XADD', changes, 'MAXLEN', '~', most_changes, '*', 'data', change)
return 1
