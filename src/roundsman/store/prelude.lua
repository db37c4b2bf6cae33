-- Goes before every script. ARGV[1] is the prefix of the namespace's private keys.

local prefix = ARGV[1]

local clock = redis.call('TIME')
local now = tonumber(clock[1]) + math.floor(tonumber(clock[2]) / 1000) / 1000

-- A time as text, to the millisecond.
local function stamp(seconds)
  return string.format('%.3f', seconds)
end
