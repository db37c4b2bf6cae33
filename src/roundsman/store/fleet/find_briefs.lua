-- Which of the dispatches named from ARGV[3] on are in one shard's fleet state. For each that is: its id, and then the
-- id and the value of its brief entry, or two empty strings if it is stored in full.
--   briefs:SHARD, briefs:ids:SHARD  as in briefs.py
--   fleet:dispatches:SHARD

local shard, found = ARGV[2], {}
for index = 3, #ARGV do
  local id = ARGV[index]
  local entry_id = redis.call('HGET', prefix .. 'briefs:ids:' .. shard, id)
  local entry = entry_id and redis.call('XRANGE', prefix .. 'briefs:' .. shard, entry_id, entry_id)[1]
  if entry then
    found[#found + 1] = {id, entry_id, entry[2][2]}
  elseif redis.call('HEXISTS', prefix .. 'fleet:dispatches:' .. shard, id) == 1 then
    found[#found + 1] = {id, '', ''}
  end
end
return found
