-- Stores a sender's records. Each comes as its name, the seconds until its time is up, its JSON and its message.
-- Before them come the sender's id and the number of this batch. Answers how many there was no room for.
--   sender:ID  string, for a few minutes: the number of its last batch

local MOST_RECORDS = 1000000
-- For so long after its time is up a record waits for a supervisor.
local KEPT_FOR = 7 * 86400
local RECORD_BYTES = 500
-- Lua passes only a few thousand arguments.
local AT_ONCE = 1000

local spread = unpack or table.unpack
local index = prefix .. 'sent'

local function keep_for(key, seconds)
  if redis.call('TTL', key) < seconds then redis.call('EXPIRE', key, string.format('%d', seconds)) end
end

-- Before any other write, which a full Redis would refuse.
redis.call('ZREMRANGEBYSCORE', index, '-inf', stamp(now - KEPT_FOR))

-- A sender that missed the answer writes again, and a node may have closed some of these records in between.
local sender, batch = prefix .. 'sender:' .. ARGV[2], tonumber(ARGV[3])
if batch <= tonumber(redis.call('GET', sender) or 0) then return 0 end
redis.call('SET', sender, ARGV[3], 'EX', 600)

local places, bytes = MOST_RECORDS - redis.call('ZCARD', index), room_below(0.75) or math.huge
local refused, longest, deadlines = 0, 0, {}

for at = 4, #ARGV, 4 do
  local name, left, described, message = ARGV[at], tonumber(ARGV[at + 1]), ARGV[at + 2], ARGV[at + 3]
  local record, task_id = split_record(name)
  local size = RECORD_BYTES + #described + #message
  if redis.call('DEL', prefix .. 'started:' .. record) == 0 then
    if places > 0 and size < bytes then
      local key, lifetime = prefix .. 'sent:' .. task_id, math.ceil(math.max(0, left)) + KEPT_FOR
      redis.call('HSET', key, record, described, 'message:' .. record, message)
      keep_for(key, lifetime)
      deadlines[#deadlines + 1] = stamp(now + left)
      deadlines[#deadlines + 1] = name
      places, bytes, longest = places - 1, bytes - size, math.max(longest, lifetime)
    else
      refused = refused + 1
    end
  end
end
for at = 1, #deadlines, 2 * AT_ONCE do
  redis.call('ZADD', index, spread(deadlines, at, math.min(#deadlines, at + 2 * AT_ONCE - 1)))
end
if longest > 0 then keep_for(index, longest) end
return refused
