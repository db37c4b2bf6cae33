-- The fields of entries in one shard, by id. An entry that is gone has none.
--   events:SHARD

local stream, found = prefix .. 'events:' .. ARGV[2], {}
for index = 3, #ARGV do
  local entry = redis.call('XRANGE', stream, ARGV[index], ARGV[index])[1]
  found[index - 2] = entry and entry[2] or {}
end
return found
