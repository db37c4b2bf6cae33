-- Runs a reducer's writes as one step, and only if what it read from is still as it knew it.
--   shards  as in unread.lua; and whatever keys the commands name
-- ARGV: how many conditions; each as a field of `shards` and its value; then each command, after its length.
-- One command is not Redis's own: ENTRIES appends each of its values to a stream.

local shards, at = prefix .. 'shards', 3
for _ = 1, tonumber(ARGV[2]) do
  if redis.call('HGET', shards, ARGV[at]) ~= ARGV[at + 1] then return 0 end
  at = at + 2
end

-- A full Redis lets a script go on once it has made a write that takes no memory. Only what is folded can be trimmed.
redis.call('HDEL', shards, 'none')

-- Stopping half-way would leave state and position apart, so a command that fails is told of and the rest go on.
-- PUBLISH only wakes beat sooner, and an ACL may forbid it.
local spread, last, failure = unpack or table.unpack, #ARGV, nil
while at <= last do
  local stop, name, key = at + tonumber(ARGV[at]), ARGV[at + 1], ARGV[at + 2]
  local reply
  if name == 'ENTRIES' then
    for index = at + 3, stop do reply = redis.pcall('XADD', key, '*', 'data', ARGV[index]) end
  else
    reply = redis.pcall(spread(ARGV, at + 1, stop))
  end
  if type(reply) == 'table' and reply.err and name ~= 'PUBLISH' then failure = name .. ' ' .. key .. ': ' .. reply.err end
  at = stop + 1
end
return failure or 1
