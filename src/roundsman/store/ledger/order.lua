-- What the scripts that carry out a job's order share.

-- The row, if it is still as the job saw it when it decided.
local function row_for(order)
  local row = load(order.id)
  if not row or row.attempt ~= order.attempt or row.revision ~= order.revision then return nil end
  if row.use ~= order.use then return nil end
  local reason = order.recovery.reason
  if (reason == 'inactivity' or reason == 'loop') and (row.progress or 0) ~= order.progress then return nil end
  return row
end

-- Takes the dispatch from its attempt, and remembers where that attempt is, for it has yet to be stopped.
local function fence(row, order)
  if row.phase == 'running' or row.phase == 'finishing' then
    row.previous = {attempt = row.attempt, node = row.node}
    row.last_stop = {attempt = row.attempt, why = order.detail, recovery = order.recovery}
  end
  -- Celery acknowledges a task as it starts, or with acks_late as it ends. Until then the broker has a copy.
  if row.tag and (row.late or row.phase == 'queued') and row.phase ~= 'handed' then row.stale_tag = row.tag end
  row.tag, row.taken, row.replacing = nil, nil, nil
  row.last_verdict, row.verdict = row.action and row.verdict or row.last_verdict, nil
  vacate(row)
end

--   answers, answers:TASK  sorted set: dispatch id by when a node may next try to tell its waiters
local function await_answer(row)
  row.phase, row.fenced, row.held, row.account = 'answering', true, nil, nil
  save(row)
  redis.call('ZADD', prefix .. 'answers:' .. row.task, stamp(now), row.id)
  redis.call('SADD', prefix .. 'answers', row.task)
  schedule(row, 'check', now + 2)
end
