-- The row and the heartbeat of each dispatch named, in turn. A pipeline costs its sender several times as much.
-- In place of a row that is gone, it gives nothing and the id, if that has completed.
--   ledger:ID, done:ID  as in row.lua

local found = {}
for index = 2, #ARGV do
  local stored = redis.call('HMGET', prefix .. 'ledger:' .. ARGV[index], 'row', 'beat')
  if stored[1] then
    found[#found + 1] = stored[1]
    found[#found + 1] = stored[2] or ''
  elseif redis.call('EXISTS', prefix .. 'done:' .. ARGV[index]) == 1 then
    found[#found + 1] = ''
    found[#found + 1] = ARGV[index]
  end
end
return found
