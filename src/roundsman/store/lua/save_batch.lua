-- Runs a reducer's writes as one step, and only if what it read from is still as it knew it.
--   shards  as in unread.lua; and whatever keys the commands name
-- ARGV: how many conditions; each as a field of `shards` and its value; then each command, after its length.

local shards, at = prefix .. 'shards', 3
for _ = 1, tonumber(ARGV[2]) do
  if redis.call('HGET', shards, ARGV[at]) ~= ARGV[at + 1] then return 0 end
  at = at + 2
end

-- A full Redis lets a script go on once it has made a write that takes no memory. Only what is folded can be trimmed.
redis.call('HDEL', shards, 'none')

-- Stopping half-way would leave state and position apart, so a command that fails is told of and the rest go on.
local spread, last, failure = unpack or table.unpack, #ARGV, nil
while at <= last do
  local length = tonumber(ARGV[at])
  local reply = redis.pcall(spread(ARGV, at + 1, at + length))
  if type(reply) == 'table' and reply.err then failure = ARGV[at + 1] .. ' ' .. ARGV[at + 2] .. ': ' .. reply.err end
  at = at + length + 1
end
return failure or 1
