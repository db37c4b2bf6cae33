-- The row and the heartbeat of each dispatch named, in turn. A pipeline costs its sender several times as much.
-- For one that has left only `done:ID`, it gives nothing and the id.

local found = {}
for index = 2, #ARGV do
  local id = ARGV[index]
  local stored, beat = unpack(redis.call('HMGET', key_of(id), 'row', 'beat'))
  local unannounced = not stored and row_of_unannounced(id)
  if stored or unannounced then
    found[#found + 1] = stored or cjson.encode(unannounced)
    found[#found + 1] = beat or ''
  elseif redis.call('EXISTS', done_key(id)) == 1 then
    found[#found + 1] = ''
    found[#found + 1] = id
  end
end
return found
