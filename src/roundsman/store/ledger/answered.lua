-- The waiters have been told, or the runtime has none; the dispatch is settled.
-- ARGV[5] is '1' if the result backend shows that a task which we took for lost had completed.
--   answers, answers:TASK

local id, attempt, detail = ARGV[2], tonumber(ARGV[3]), ARGV[4]
local row = load(id)
if not row or row.attempt ~= attempt or row.phase ~= 'answering' then return 0 end

local waiting = prefix .. 'answers:' .. row.task
redis.call('ZREM', waiting, id)
if redis.call('ZCARD', waiting) == 0 then redis.call('SREM', prefix .. 'answers', row.task) end

if ARGV[5] == '1' then
  -- An attempt's ending is final, so the correction is the next attempt's.
  row.attempt, row.state, row.failure, row.forgotten = row.attempt + 1, 'completed', nil, nil
end
if not row.failure then emit(row, 'dispatch.' .. row.state, {}) end
if detail ~= '' then emit(row, 'recovery', {recovery = {action = 'answer', done = true, detail = detail}}) end
settle(row, row.state)
return 1
