-- A node offers to tell the waiters of one dispatch of a task that it knows. Answers {row, message, outcome}, or nothing.
--   answers, answers:TASK

local task, token, lease = ARGV[2], ARGV[3], tonumber(ARGV[4])
local waiting = prefix .. 'answers:' .. task

for _, id in ipairs(redis.call('ZRANGEBYSCORE', waiting, '-inf', stamp(now), 'LIMIT', 0, 100)) do
  local row = load(id)
  if row and row.phase == 'answering' then
    redis.call('ZADD', waiting, stamp(now + lease), id)
    row.answerer = token
    save(row)
    local kept = redis.call('HMGET', key_of(id), 'row', 'message', 'outcome')
    return {kept[1], kept[2] or '', kept[3] or ''}
  end
  redis.call('ZREM', waiting, id)
end
if redis.call('ZCARD', waiting) == 0 then redis.call('SREM', prefix .. 'answers', task) end
return {}
