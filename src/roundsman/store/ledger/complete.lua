-- A body has returned, and nothing follows from that but its result. Commits, stores the result and leaves, in one step.
-- Answers 1 if it did, or 0 if it changed nothing and the node must take those steps one by one.
-- With no ARGV[3] there is no result to store. It is Celery's own key, in database ARGV[6] of this server.

local delivery, key, value, lifetime = cjson.decode(ARGV[2]), ARGV[3], ARGV[4], ARGV[5]
local database, own_database = ARGV[6], ARGV[7]
local row = load_for(delivery)
if not row or row.ticket ~= delivery.token or row.attempt ~= delivery.attempt or row.leg ~= delivery.leg then return 0 end
if row.fenced then return 0 end
if row.phase == 'settled' and row.state == 'completed' then return 1 end
if row.phase ~= 'running' then return 0 end

if key then
  if database ~= own_database and redis.pcall('SELECT', database).err then return 0 end
  -- What to do about a state that is stored already is for Celery to say.
  local reply = redis.pcall('SET', key, value, 'NX', unpack(lifetime == '' and {} or {'EX', lifetime}))
  if not reply or reply.err then return 0 end
  redis.call('PUBLISH', key, value)
  if database ~= own_database then redis.call('SELECT', own_database) end
end
complete(row, delivery)
return 1
