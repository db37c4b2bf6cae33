-- Takes on a running worker that something else started. Answers 1, or 0 if the id is live already.

local row = cjson.decode(ARGV[2])
local old = load(row.id)
if old and old.phase ~= 'settled' then return 0 end

redis.call('DEL', key_of(row.id))
row.phase, row.entered, row.opened, row.leg = 'running', now, now, 0
save(row)
announce(row, 'dispatch.spawned', {name = 'new'})
schedule(row, 'probe', now)
return 1
