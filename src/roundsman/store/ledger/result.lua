-- Stores and publishes a task's result as Celery's Redis backend would, if ARGV has one. False if it has not.
-- ARGV[3] is Celery's own key, in database ARGV[6] of this server.
local function store_result()
  local key, value, lifetime, database, own_database = ARGV[3], ARGV[4], ARGV[5], ARGV[6], ARGV[7]
  if not key then return true end
  if database ~= own_database and redis.pcall('SELECT', database).err then return false end
  -- What to do about a state that is stored already is for Celery to say.
  local reply = redis.pcall('SET', key, value, 'NX', unpack(lifetime == '' and {} or {'EX', lifetime}))
  if not reply or reply.err then return false end
  redis.call('PUBLISH', key, value)
  if database ~= own_database then redis.call('SELECT', own_database) end
  return true
end
